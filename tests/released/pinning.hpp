// Includes <gatefold/hwloc.hpp> if the build has hwloc.
#pragma once

#ifdef WITH_HWLOC
#include <gatefold/hwloc.hpp>
#endif
