// How stable a router is, and what its experts are worth. Needs nlohmann-json.
#pragma once

#include "core/begin_headers.inc"
//
#include "analysis/divergence.hpp"
#include "analysis/jaccard.hpp"
#include "analysis/report_formats.hpp"
#include "analysis/stability.hpp"
#include "analysis/usage_counter.hpp"
#include "io.hpp"
//
#include "core/end_headers.inc"
