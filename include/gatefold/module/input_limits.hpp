// What a model's tables of tokens, positions and token types can take.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "../core/error.hpp"
#include "../core/token.hpp"

namespace gatefold::detail {

struct InputLimits {
  std::size_t positions = std::numeric_limits<std::size_t>::max();
  std::size_t token_types = 0;
};

inline void check_table(std::size_t length, std::uint64_t used, std::size_t more) {
  if (used > length || more > length - used) {
    fail<ContextFullError>("the model's position table has ", length, " rows, too few for a sequence of ", used + more);
  }
}

inline void check_tokens(std::span<const Token> tokens, std::size_t vocabulary) {
  for (std::size_t index = 0; index < tokens.size(); ++index) {
    if (tokens[index] < 0 || static_cast<std::size_t>(tokens[index]) >= vocabulary) {
      fail<InputError>("the token id ", tokens[index], " at index ", index, " is out of range: the vocabulary has ",
                       vocabulary);
    }
  }
}

inline void check_token_types(std::span<const Token> types, std::size_t known) {
  for (const Token type : types) {
    if (static_cast<std::size_t>(type) >= known) {
      fail<InputError>("the token type ", type, " is out of range: the model has ", known);
    }
  }
}

}  // namespace gatefold::detail
