// How long work reports its progress and learns that it should stop.
#pragma once

#include <cstddef>
#include <functional>
#include <stop_token>
#include <string_view>

#include "error.hpp"

namespace gatefold {

/// Is told, on the calling thread, that `done` of `total` units of work are over. The last call has `done == total`.
using Progress = std::function<void(std::size_t done, std::size_t total)>;

namespace detail {

inline void throw_if_stopped(const std::stop_token& stop, std::string_view work) {
  if (stop.stop_requested()) fail<Cancelled>(work, " was cancelled");
}

}  // namespace detail
}  // namespace gatefold
