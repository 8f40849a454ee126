// The options of loading and saving.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "../core/executor.hpp"
#include "../core/format.hpp"
#include "../core/progress.hpp"
#include "../module/pass_state.hpp"
#include "family.hpp"

namespace gatefold {

/// For a parameter whose values are stored in another form, such as a norm's weight less one.
struct Conversion {
  float (*load)(float stored) = nullptr;  ///< gives the parameter's value
  float (*save)(float value) = nullptr;   ///< the reverse
};

/// Says which tensor holds a parameter, or which tensors hold those of a whole part: with `{"0", "input"}`, "0.weight"
/// is "input.weight" and "0.bias" is "input.bias".
///
/// A `*` at the end of a dotted word stands for a number, and the numbers go to the `*`s of `tensor` in order. Those
/// that are left over index the tensor's leading axes, as for experts that are stored in one tensor.
///
/// Words in braces are parameters that follow each other in one tensor, as in `"attention.{query,key,value}"`. In
/// PyTorch's terms the parameter is `tensor.squeeze(squeeze).T[first_row::row_step, first_column:]`, with `.T` only if
/// `transpose` is set. A vector, such as a bias, ignores `transpose` and `first_column`.
struct TensorName {
  std::string parameter;         ///< as `list_parameters` gives it, or the start of that
  std::string tensor;            ///< in the file
  std::size_t first_row = 0;     ///< where the parameter starts in a tensor that holds several, one after the other
  std::size_t first_layer = 0;   ///< the value of the first `*` in `parameter` that is 0 in `tensor`
  bool transpose = false;        ///< the tensor is (inputs, outputs), as in GPT-2's Conv1D
  std::size_t row_step = 1;      ///< 2 if the rows of two parameters take turns
  std::size_t first_column = 0;  ///< where the parameter starts in a tensor that holds several side by side
  /// Axes of size 1 that the tensor has and the parameter lacks. Loading finds them by itself; saving writes these.
  std::vector<std::size_t> squeeze{};
  /// If set, a number that is left over indexes no axis, but moves on by so many of the tensor's rows. With 0, all such
  /// parameters are copies of one tensor.
  std::optional<std::size_t> rows_apart{};
  /// So many rows follow each other, and the next run begins `row_step` rows after this one did. That is for parameters
  /// that take turns head by head.
  std::size_t row_run = 1;
  Conversion convert{};  ///< of each value
};

namespace detail {
class ExpertLoader;
class Rounding;
}  // namespace detail

/// What `calibrate` has found out about a model. Copies share it. By default it is empty, and changes nothing.
struct Calibration {
  std::shared_ptr<const detail::Rounding> rounding{};  ///< @private
};

/// Where a model keeps its experts. By default that is in memory, and `streamed` and `spread` give other places.
struct ExpertPlace {
  std::shared_ptr<const detail::ExpertLoader> loader{};  ///< @private
};

/// How weights are loaded.
struct LoadOptions {
  /// How matrices are stored in memory; by default as they are in the file. Those with `Precision::kept`, as in our
  /// routers, always stay so.
  std::optional<Format> weights{};

  /// Which tensor holds which parameter. They come before a family's own names. Of several that apply, the first whose
  /// tensor exists counts.
  std::vector<TensorName> names{};

  /// Tensors that no parameter takes are an error, unless their names start with the dotted words of one of these.
  /// Parameters may also take just a part of such a tensor.
  std::vector<std::string> ignore{};

  std::size_t threads = 0;         ///< 0 takes one for each performance core
  Executor* executor = nullptr;    ///< replaces those threads, and places the weights on its NUMA nodes
  ExpertPlace experts{};           ///< for `open`, `load` and `load_any` from a path
  Progress progress{};             ///< counts weights
  std::stop_token stop{};          ///< makes loading throw `Cancelled`
  std::vector<Family> families{};  ///< your own, which come before ours
  Calibration calibration{};       ///< rounds to q6, q4 or q3 with less loss, and takes longer

  /// A PEFT folder, whose LoRA is added to the weights before they are rounded. The model then runs at its full speed,
  /// and can be saved. It is for `open`, `load` and `load_any` from a folder or a GGUF file.
  std::filesystem::path merge_lora{};
};

namespace detail {

struct Fill;

/// Changes how a loader rounds its matrices.
class Rounding {
 public:
  virtual void adjust(std::span<Fill> fills, const LoadOptions& options) const = 0;

 protected:
  ~Rounding() = default;
};

}  // namespace detail

/// How weights are saved.
struct SaveOptions {
  std::vector<TensorName> names{};  ///< which tensor holds which parameter; the first that applies counts

  /// For `save`: experts to leave out, as many in each layer. The checkpoint gives what a session gives that masks
  /// them.
  std::vector<ExpertId> without_experts{};

  std::optional<std::size_t> top_k{};  ///< for `save`: in place of the routers' own
  Progress progress{};                 ///< counts weights
  std::stop_token stop{};              ///< makes saving throw `Cancelled`
  std::vector<Family> families{};      ///< for `save`: your own, which come before ours
};

}  // namespace gatefold
