// Reads the routes of a trace.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "../io/versioned_tensors.hpp"

namespace gatefold::detail {

inline constexpr TensorFormat trace_format{"gatefold_trace", "trace", 2};

struct TraceRoutes {
  std::string routers;  ///< their digest
  std::size_t layers;
  std::size_t experts;  ///< of each layer
  std::size_t top_k;
  std::vector<std::size_t> uses;  ///< [token][layer][k], of experts that are numbered through all layers

  /// Throws `FileError`, `MismatchError` or `UnsupportedError`.
  explicit TraceRoutes(const std::filesystem::path& path) {
    const VersionedTensors file(path, trace_format);
    const StoredTensor& chosen = file.tensor("experts", std::array{dynamic, dynamic, dynamic});
    if (chosen.elements == 0) chosen.refuse("is empty");
    routers = file.text("routers");
    layers = chosen.shape[1];
    experts = file.tensor("scores", std::array{chosen.shape[0], layers, dynamic}).shape[2];
    top_k = chosen.shape[2];
    for (const std::int32_t expert : file.values<std::int32_t>(chosen)) {
      if (static_cast<std::size_t>(expert) >= experts) chosen.refuse("names expert ", expert, " of ", experts);
      uses.push_back(uses.size() / top_k % layers * experts + static_cast<std::size_t>(expert));
    }
  }
};

}  // namespace gatefold::detail
