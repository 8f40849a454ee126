// What a session checks of a call's input before it changes anything.
#pragma once

#include <cstddef>
#include <span>

#include "../module/model_ref.hpp"
#include "session_options.hpp"

namespace gatefold::detail {

/// Some of the values that an option has for each row, if it has any.
template <class T>
std::span<const T> part_of(std::span<const T> values, std::size_t first, std::size_t count) {
  return values.empty() ? values : values.subspan(first, count);
}

inline void check_rows(const InputKind& kind, const InputLimits& limits, const void* in, std::size_t rows,
                       const ForwardOptions& options) {
  if (rows == 0) fail<InputError>(kind.vocabulary != 0 ? "the prompt is empty" : "the input has no rows");
  if (kind.vocabulary != 0) check_tokens({static_cast<const Token*>(in), rows}, kind.vocabulary);
  const auto check_size = [rows](const char* name, std::size_t size) {
    if (size != 0 && size != rows) fail<MismatchError>(name, " has ", size, " values, but the input ", rows, " rows");
  };
  check_size("attention_mask", options.attention_mask.size());
  check_size("token_types", options.token_types.size());
  check_token_types(options.token_types, limits.token_types);
}

/// Without `lengths` the rows are one sequence.
inline void check_sequences(std::size_t context, const InputLimits& limits, std::size_t rows,
                            std::span<const std::size_t> lengths) {
  std::size_t total = 0;
  for (const std::size_t length : lengths.empty() ? std::span(&rows, 1) : lengths) {
    if (length == 0) fail<InputError>("one of the lengths is 0");
    check_table(limits.positions, 0, length);
    if (length > context) {
      fail<ContextFullError>("a sequence of ", length, " is longer than the session's context of ", context);
    }
    total += length;
  }
  if (total != rows) fail<MismatchError>("the lengths add up to ", total, ", but the input has ", rows, " rows");
}

}  // namespace gatefold::detail
