// A pass for a part that is given only some of the rows, such as an expert or a head.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "../core/function_ref.hpp"
#include "pass.hpp"

namespace gatefold::detail {

inline void plan_row_subset(Plan& plan) {
  plan.take<std::uint64_t>(plan.rows());
  plan.take<Token>(plan.rows());
}

/// The pass whose row `i` has the token and the position of row `row_of(i)` of this one.
inline Pass row_subset(Pass pass, std::size_t rows, FunctionRef<std::size_t(std::size_t)> row_of) {
  const std::span<std::uint64_t> positions = pass.take<std::uint64_t>(rows);
  const std::span<Token> tokens = pass.take<Token>(pass.tokens().empty() ? 0 : rows);
  for (std::size_t row = 0; row < rows; ++row) {
    positions[row] = pass.position(row_of(row));
    if (!tokens.empty()) tokens[row] = pass.tokens()[row_of(row)];
  }
  pass.state().positions = positions;
  pass.state().tokens = tokens;
  return pass;
}

}  // namespace gatefold::detail
