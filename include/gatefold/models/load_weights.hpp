// Loads the parameters of any layer from safetensors.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "../core/progress.hpp"
#include "../core/thread_pool.hpp"
#include "../io/tensor_files.hpp"
#include "../layers/fill.hpp"
#include "names.hpp"

namespace gatefold {

/// How weights are loaded.
struct LoadOptions {
  /// How matrices are stored in memory; by default as they are in the file. Routers always stay as they are there.
  std::optional<Format> weights{};

  /// Which tensor holds which parameter. They come before a family's own names. Of several that apply, the first whose
  /// tensor exists counts.
  std::vector<TensorName> names{};

  /// Tensors that no parameter takes are an error, unless their names start with the dotted words of one of these.
  std::vector<std::string> ignore{};

  std::size_t threads = 0;       ///< 0 takes every usable CPU
  Executor* executor = nullptr;  ///< runs the work in place of those threads
  Progress progress{};           ///< counts weights
  std::stop_token stop{};        ///< makes loading throw `Cancelled`
};

namespace detail {

enum class Need : std::uint8_t { required, if_stored, absent };

inline Format format_of(Element element) {
  if (element == Element::bf16) return Format::bf16;
  return element == Element::f16 ? Format::f16 : Format::f32;
}

/// Pairs each parameter with its tensor, and checks the pairs, without reading any values.
class WeightPlan {
 public:
  /// `need_of` speaks of optional parameters, and `may_remain` of tensors that no parameter takes.
  WeightPlan(const Inventory& inventory, const TensorFiles& files, const std::filesystem::path& path,
             const LoadOptions& options, FunctionRef<Need(const Parameter&)> need_of,
             FunctionRef<bool(const std::string&)> may_remain) {
    std::vector<Slice> slices;
    for (const Parameter& parameter : inventory.parameters) {
      const Need need = parameter.create ? need_of(parameter) : Need::required;
      if (need == Need::absent) continue;
      const std::vector<Slice> places = places_of(parameter, options.names);
      const auto found = std::ranges::find_if(places, [&](const Slice& s) { return files.find(s.tensor) != nullptr; });
      if (found != places.end()) {
        slices.push_back(*found);
      } else if (need == Need::required) {
        fail<MismatchError>(shown(path), ": the tensor ", places.front().tensor, " is missing, which ", parameter.name,
                            " is loaded from");
      }
    }

    const auto shapes = shapes_of(slices);
    for (const auto& [name, shape] : shapes) {
      const StoredTensor& tensor = *files.find(name);
      check_shape(concat(shown(tensor.file), ": tensor ", name), shape, tensor.shape);
    }
    for (const auto& [name, tensor] : files.tensors()) {
      const auto ignores = [&own = name](const std::string& pattern) { return match_start(pattern, own).has_value(); };
      if (!shapes.contains(name) && !may_remain(name) && std::ranges::none_of(options.ignore, ignores)) {
        fail<MismatchError>(shown(tensor.file), ": no parameter takes the tensor ", excerpt(name),
                            "; LoadOptions::ignore can pass over it");
      }
    }

    for (const Slice& slice : slices) add_fill(slice, files, options);
    check_no_gaps(std::move(slices), files);
  }

  [[nodiscard]] std::size_t bytes() const {
    std::size_t total = 0;
    for (const Fill& fill : fills_) total += fill.bytes();
    return total;
  }

  void run(const LoadOptions& options) const {
    fill_parameters(fills_, *choose_executor(options.executor, options.threads), options.progress, options.stop);
  }

 private:
  /// Values that nothing reads, between others that are read, mean a wrong `first_row`.
  static void check_no_gaps(std::vector<Slice> slices, const TensorFiles& files) {
    sort_slices(slices);
    std::map<std::string_view, std::size_t> read;
    for (const Slice& slice : slices) {
      const StoredTensor& tensor = *files.find(slice.tensor);
      std::size_t& end = read[slice.tensor];
      if (slice.offset(tensor.shape) > end) {
        fail<MismatchError>(shown(tensor.file), ": no parameter takes the values of the tensor ", slice.tensor,
                            " before those of ", slice.parameter->name, "; check each first_row");
      }
      end = std::max(end, slice.offset(tensor.shape) + slice.parameter->size());
    }
  }

  void add_fill(const Slice& slice, const TensorFiles& files, const LoadOptions& options) {
    const StoredTensor& tensor = *files.find(slice.tensor);
    const Format stored = format_of(tensor.element);
    const auto read = [&files, &tensor, offset = slice.offset(tensor.shape), columns = slice.parameter->columns()](
                          std::size_t first, std::size_t count, float* out) {
      files.read(tensor, offset + first * columns, {out, count * columns});
    };
    fills_.push_back(
        {slice.parameter, slice.parameter->keeps_format() ? stored : options.weights.value_or(stored), read});
  }

  std::vector<Fill> fills_;
};

inline void load_weights(const Inventory& inventory, const std::filesystem::path& path, const LoadOptions& options) {
  check_names(inventory, options.names);
  const TensorFiles files(path);
  const auto need_of = [](const Parameter& optional) { return optional.present() ? Need::required : Need::if_stored; };
  WeightPlan(inventory, files, path, options, need_of, [](const std::string&) { return false; }).run(options);
}

}  // namespace detail

/// Loads every parameter of a layer from a safetensors file, such as a PyTorch `state_dict`. Optional parameters are
/// loaded if the file has them. Settings, such as a window, stay as they are.
///
/// Throws `FileError`, `MismatchError` for a tensor that is missing, unused or of another shape, or `Cancelled`. The
/// layer is then unchanged.
template <class L>
void load_weights(L& layer, const std::filesystem::path& path, const LoadOptions& options = {}) {
  static_assert(!std::is_const_v<L>, "gatefold: a constant layer cannot be changed");
  detail::load_weights(detail::inventory_of(layer), path, options);
}

}  // namespace gatefold
