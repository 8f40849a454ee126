// Includes <gatefold/hwloc.hpp> if the build has hwloc, and makes up machines for it.
#pragma once

#ifdef WITH_HWLOC

#include <cstdlib>
#include <gatefold/hwloc.hpp>

namespace gatefold::test {

/// While it lives, hwloc sees that synthetic topology, on which it pins and binds nothing.
class FakeMachine {
 public:
  explicit FakeMachine(const char* topology) { describe(topology); }
  FakeMachine(const FakeMachine&) = delete;
  FakeMachine& operator=(const FakeMachine&) = delete;
  ~FakeMachine() { describe(nullptr); }

 private:
  static void describe(const char* topology) {
#ifdef _WIN32
    _putenv_s("HWLOC_SYNTHETIC", topology != nullptr ? topology : "");
#else
    topology != nullptr ? setenv("HWLOC_SYNTHETIC", topology, 1) : unsetenv("HWLOC_SYNTHETIC");
#endif
  }
};

}  // namespace gatefold::test

#endif
