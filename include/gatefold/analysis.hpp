// How stable a router is, what its experts are worth, and how best to round its weights. Needs nlohmann-json.
#pragma once

#include "core/begin_headers.inc"
//
#include "analysis/calibrate.hpp"
#include "analysis/divergence.hpp"
#include "analysis/jaccard.hpp"
#include "analysis/report_formats.hpp"
#include "analysis/stability.hpp"
#include "analysis/usage_counter.hpp"
#include "io.hpp"
//
#include "core/end_headers.inc"
