// Counts the test program's calls of operator new.
#pragma once

#include <cstddef>

namespace gatefold::test {

/// So far, on all threads.
std::size_t allocations();

}  // namespace gatefold::test
