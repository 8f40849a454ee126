// Models larger than memory: experts that are streamed from disk, their predictors, and traces of routing.
// Needs nlohmann-json.
#pragma once

#include "core/begin_headers.inc"
//
#include "io.hpp"
#include "offload/record_trace.hpp"
#include "offload/replay.hpp"
#include "offload/stream.hpp"
//
#include "core/end_headers.inc"
