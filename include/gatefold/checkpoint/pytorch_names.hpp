// The names that PyTorch's own modules give their tensors, so that such a module needs no entries in a map of names.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "slices.hpp"

namespace gatefold::detail {

/// Adds the places where `nn.MultiheadAttention` keeps a parameter of an `Attention`: it fuses the queries, keys and
/// values into one tensor.
[[gnu::cold]] inline void add_pytorch_slices(const Inventory& model, std::vector<Slice>& places) {
  const Parameter& parameter = *places.front().parameter;
  const std::string_view kind = parameter.shape.size() == 1 ? "bias" : "weight";
  std::size_t first_row = 0;
  for (const std::string_view part : {"query", "key", "value", "output"}) {
    const std::string ending = concat(part, ".", kind);
    if (parameter.name.ends_with(ending)) {
      std::string owner = parameter.name.substr(0, parameter.name.size() - ending.size());
      if (owner.ends_with('.')) owner.pop_back();
      if (model.structure.kind_of(owner) != "Attention") return;
      for (Slice place : std::vector(places)) {
        if (!place.tensor.ends_with(ending)) continue;
        place.tensor.resize(place.tensor.size() - ending.size());
        place.tensor += concat(part == "output" ? "out_proj." : "in_proj_", kind);
        place.first_row = part == "output" ? 0 : first_row;
        places.push_back(std::move(place));
      }
      return;
    }
    first_row += parameter.shape.front();  // there, all three have the same size
  }
}

}  // namespace gatefold::detail
