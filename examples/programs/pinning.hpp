// The pool of --pin and --numa, which only a build with hwloc has.
#pragma once

#include <cstddef>
#include <gatefold/gatefold.hpp>
#include <memory>

#ifdef WITH_HWLOC
#include <gatefold/hwloc.hpp>
#endif

inline std::unique_ptr<gatefold::Executor> make_pinned_pool([[maybe_unused]] std::size_t threads) {
#ifdef WITH_HWLOC
  return std::make_unique<gatefold::PinnedPool>(threads);
#else
  throw gatefold::UnsupportedError(
      "--pin and --numa need a build with hwloc: install it, and run CMake with -DGATEFOLD_HWLOC=ON");
#endif
}
