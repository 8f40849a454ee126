// Microbenchmarks of any layer, against the limits of this machine. Needs Google Benchmark.
#pragma once

#include "core/begin_headers.inc"
//
#include "benchmark/add_benchmark.hpp"
#include "benchmark/standard_layers.hpp"
#include "profile.hpp"
//
#include "core/end_headers.inc"
