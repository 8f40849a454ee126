// A stretch of the text that an experiment runs.
#pragma once

#include <cstddef>

namespace gatefold::detail {

/// Tokens or rows.
struct Window {
  const std::byte* data;
  std::size_t rows;
};

}  // namespace gatefold::detail
