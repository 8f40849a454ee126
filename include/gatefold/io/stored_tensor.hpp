// Describes a tensor in a file: its name, type, shape and offset.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "../core/error.hpp"
#include "element.hpp"
#include "file.hpp"

namespace gatefold::detail {

struct GgufType;

struct StoredTensor {
  std::string name;
  Element element = Element::other;
  std::string element_name;          ///< as the file spells it: `BF16`, `I64`
  const GgufType* blocks = nullptr;  ///< if it is quantised; `element` is then `other`
  std::vector<std::size_t> shape;
  std::size_t elements = 0;
  std::filesystem::path file;
  std::uint64_t offset = 0;  ///< from the start of the file
  std::uint64_t bytes = 0;

  /// Unless 0, each run of so many rows is stored with its two halves interleaved. Reading undoes that.
  std::size_t interleaved_rows = 0;

  /// If set, this is MXFP4 or NVFP4 as safetensors hold it: these bytes have two levels each, and that tensor a byte
  /// for each group of them.
  std::shared_ptr<const StoredTensor> block_scales;
  /// If set, it has a factor for each tile of each matrix, or one for all. This is then FP8 or NVFP4.
  std::shared_ptr<const StoredTensor> scales;
  std::array<std::size_t, 2> scale_tile{};  ///< rows and columns
  bool scales_divide = false;

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail<FileError>(shown(file), ": tensor ", excerpt(name), " ", parts...);
  }
};

using StoredTensors = std::map<std::string, StoredTensor, std::less<>>;

/// Adds those of one more file of a checkpoint. Throws `FileError`.
inline void add_tensors(StoredTensors& all, StoredTensors more) {
  if (all.size() + more.size() > max_tensors)
    more.begin()->second.refuse("and its file take the checkpoint past the limit of ", max_tensors, " tensors");
  all.merge(more);
  for (const auto& [name, twin] : more) twin.refuse("is in ", shown(all.at(name).file.filename()), " too");
}

}  // namespace gatefold::detail
