// The list of what a model is made of. Everything that works on names works on this list.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../core/error.hpp"
#include "matrix.hpp"
#include "structure.hpp"

namespace gatefold {
class ExpertBank;
}  // namespace gatefold

namespace gatefold::detail {

/// A matrix for the kernels, or plain floats.
struct Parameter {
  using Create = float* (*)(void* optional, std::span<const std::size_t> shape);

  std::string name;
  std::vector<std::size_t> shape;
  MatrixData* matrix = nullptr;
  float* values = nullptr;   ///< null while an optional parameter is absent
  void* optional = nullptr;  ///< the `std::optional`, if it is one
  Create create = nullptr;   ///< makes that present, and gives its values
  bool banked = false;       ///< a bank stands in for it
  bool of_expert = false;
  std::size_t expert = 0;   ///< then which one, in the outermost MoE layer
  std::size_t experts = 0;  ///< and how many that layer has

  [[nodiscard]] bool present() const { return matrix != nullptr ? matrix->memory != nullptr : values != nullptr; }
  [[nodiscard]] bool is_expert_matrix() const { return of_expert && matrix != nullptr; }
  [[nodiscard]] bool offloaded() const { return matrix != nullptr && matrix->offloaded; }
  [[nodiscard]] std::size_t columns() const { return matrix != nullptr ? size() / shape.front() : shape.back(); }
  [[nodiscard]] std::size_t size() const {
    std::size_t product = 1;
    for (const std::size_t extent : shape) product *= extent;
    return product;
  }
  [[nodiscard]] std::size_t rows() const { return size() / columns(); }
  [[nodiscard]] Format format() const { return matrix != nullptr ? matrix->format : Format::f32; }
  [[nodiscard]] bool keeps_format() const { return matrix == nullptr || matrix->precise; }

  /// What it takes if matrices are stored as `format`.
  [[nodiscard]] std::size_t bytes(Format format) const {
    return matrix != nullptr ? matrix_bytes(format, rows(), columns()) : size() * sizeof(float);
  }

  /// Throws `FileError` for a streamed matrix that is damaged in its file.
  void verify() const {
    if (matrix != nullptr && matrix->verify) matrix->verify(matrix->memory.get());
  }

  /// Copies rows out, as floats.
  void read(std::size_t first, std::size_t count, float* out) const {
    if (!present()) fail<InputError>("the parameter ", name, " is not set");
    if (first == 0) verify();
    if (matrix == nullptr) std::copy_n(values + first * columns(), count * columns(), out);
    for (std::size_t row = 0; matrix != nullptr && row < count; ++row) {
      unpack_row(matrix->packed(), first + row, out + row * columns());
    }
  }

  [[nodiscard]] std::vector<float> floats() const {
    std::vector<float> all(size());
    read(0, rows(), all.data());
    return all;
  }
};

struct Setting {
  std::string name;
  void* place;
  double (*load)(const void* place);
  void (*store)(void* place, double value);

  [[nodiscard]] double get() const { return load(place); }
  void set(double value) const { store(place, value); }
};

struct Inventory;

/// A MoE layer, for whoever keeps its experts elsewhere.
struct MoeLayer {
  std::string name;
  std::size_t layer;  ///< as observers count
  std::size_t experts;
  std::size_t top_k;
  std::size_t width;  ///< of its input
  std::shared_ptr<const ExpertBank>* bank;
  const void* list;  ///< of its experts

  /// A bank that runs a copy of the experts, whose parameters it lists as "0.up.weight" and so on. It is null if they
  /// cannot be copied.
  std::shared_ptr<const ExpertBank> (*copy_experts)(const void* list, Inventory& listed);

  std::size_t first_parameter = 0;  ///< of its experts', in the inventory
  std::size_t end_parameter = 0;
};

struct Inventory {
  std::vector<Parameter> parameters;
  std::vector<Setting> settings;
  std::vector<MoeLayer> moe_layers;   ///< in the order in which they run
  std::vector<std::string> adapters;  ///< the names of those that are set
  Structure structure;

  /// The parameter of that name, or null.
  [[nodiscard]] const Parameter* find(std::string_view name) const {
    for (const Parameter& parameter : parameters) {
      if (parameter.name == name) return &parameter;
    }
    return nullptr;
  }

  /// For a file that stands for the whole model, and so must not lose one silently.
  void refuse_adapters() const {
    if (!adapters.empty())
      fail<UnsupportedError>(adapters.front(), " is set, but an adapter cannot be saved; reset it first");
  }

  /// The end of a message about a name that no parameter has.
  [[nodiscard, gnu::cold]] std::string hint_for(std::string_view name) const {
    for (const Setting& setting : settings) {
      if (setting.name == name) return "; that is a setting, so assign to its member";
    }
    const Parameter* nearest = nullptr;
    std::ptrdiff_t longest = -1;
    for (const Parameter& parameter : parameters) {
      const std::ptrdiff_t shared =
          std::mismatch(name.begin(), name.end(), parameter.name.begin(), parameter.name.end()).first - name.begin();
      if (shared > longest) nearest = &parameter;
      longest = std::max(longest, shared);
    }
    return nearest != nullptr ? concat("; the nearest name is \"", nearest->name, "\"") : "";
  }

  [[nodiscard]] std::span<const Parameter> parameters_of(const MoeLayer& moe, std::size_t expert) const {
    const std::size_t each = (moe.end_parameter - moe.first_parameter) / moe.experts;
    return std::span(parameters).subspan(moe.first_parameter + expert * each, each);
  }
};

inline std::string joined(std::string_view path, std::string_view name) {
  return concat(path, path.empty() || name.empty() ? "" : ".", name);
}

}  // namespace gatefold::detail
