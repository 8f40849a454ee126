// Size limits for input files. Parsers check them before they build anything from a file.
#pragma once

#include <cstddef>

namespace gatefold::detail {

/// Of a file's header, and of a JSON file. The largest real tokenizer.json has about half as many.
inline constexpr std::size_t max_header_bytes = 64'000'000;

/// In all of one header. A tokenizer of 260,000 pieces has under half as many.
inline constexpr std::size_t max_values = 4'000'000;

/// Of one list or object, and so of a vocabulary.
inline constexpr std::size_t max_entries = 1'000'000;

/// In all files of a checkpoint. A model of a trillion weights, with a tensor for each expert's matrix and for its
/// scales, has about half as many.
inline constexpr std::size_t max_tensors = 400'000;

inline constexpr std::size_t max_rank = 32;

/// Real files nest fewer than ten deep. Copying, comparing, printing and freeing a `Json` recurse, so depth costs
/// stack.
inline constexpr std::size_t max_json_depth = 64;

/// Real chat templates have fewer than 20,000.
inline constexpr std::size_t max_template_bytes = 1'000'000;

}  // namespace gatefold::detail
