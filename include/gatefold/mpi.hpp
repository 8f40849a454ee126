// Experts that are spread over the ranks of an MPI job. Needs MPI and nlohmann-json.
#pragma once

#include "core/begin_headers.inc"
//
#include "io.hpp"
#include "offload/mpi/spread.hpp"
//
#include "core/end_headers.inc"
