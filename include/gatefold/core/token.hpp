// The type of a token id.
#pragma once

#include <cstdint>

namespace gatefold {

/// An index into a vocabulary.
using Token = std::int32_t;

}  // namespace gatefold
