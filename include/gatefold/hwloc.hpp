// Threads that are pinned to cores, and weights that are placed on NUMA nodes. Needs hwloc.
#pragma once

#include "core/begin_headers.inc"
//
#include "core/pinned_pool.hpp"
#include "gatefold.hpp"
//
#include "core/end_headers.inc"
