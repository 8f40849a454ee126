// The byte ranges of a prompt that came from the caller's data. A control token in them is encoded as ordinary text.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace gatefold::detail {

struct ByteRange {
  std::size_t begin;
  std::size_t end;
};

/// `ranges` rise, and do not overlap each other.
inline std::span<const ByteRange> overlapping(std::span<const ByteRange> ranges, ByteRange wanted) {
  const auto first = std::ranges::upper_bound(ranges, wanted.begin, {}, &ByteRange::end);
  return {first, std::ranges::lower_bound(first, ranges.end(), wanted.end, {}, &ByteRange::begin)};
}

struct TypedText {
  std::string text;
  std::vector<ByteRange> typed;
};

}  // namespace gatefold::detail
