// Reads a PEFT folder, and cuts its LoRA into a pair of factors for each matrix of a model.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "../../core/finite.hpp"
#include "../../io/tensor_files.hpp"
#include "../../module/lora.hpp"
#include "../description.hpp"
#include "../slices.hpp"
#include "peft_config.hpp"

namespace gatefold::detail {

/// The parameter's matrix gains up · down.
struct LoraFactors {
  const Parameter* parameter;
  std::size_t rank;
  std::vector<float> down;  ///< (rank, columns)
  std::vector<float> up;    ///< (rows, rank), with the scale
  bool of_tied_head;        ///< the matrix is the embedding's too, which must not gain anything
};

class PeftFolder {
 public:
  /// `family` names the tensors of the model, which otherwise go by the names of its parameters. Both must outlive it.
  [[gnu::cold]] PeftFolder(const std::filesystem::path& folder, const Inventory& model, const ModelDescription* family)
      : config_(read_config(folder / "adapter_config.json")), files_(weights_in(folder)), family_(family) {
    const std::vector<TensorName> names =
        family != nullptr ? all_names(model, {}, family->names) : std::vector<TensorName>();
    for (const Parameter& parameter : model.parameters) {
      if (parameter.optional != nullptr) continue;
      for (const Slice& slice : slices_of(parameter, names)) {
        std::vector<Slice>& slices = slices_[slice.tensor];
        if (slices.empty() || slices.back().parameter != &parameter) slices.push_back(slice);
      }
    }
  }

  /// Throws `UnsupportedError` for a tensor that is no part of a plain LoRA, and `MismatchError` if one does not fit.
  [[gnu::cold]] void for_each_matrix(FunctionRef<void(LoraFactors)> take) const {
    std::set<const Parameter*> taken;
    for (const auto& [name, tensor] : files_.tensors()) {
      const std::string_view path = std::string_view(name).substr(name.starts_with(prefix) ? prefix.size() : 0);
      if (path.ends_with(factor_a)) {
        read_pair(std::string(path.substr(0, path.size() - factor_a.size())), tensor, [&](LoraFactors factors) {
          if (!taken.insert(factors.parameter).second) tensor.refuse("adapts ", factors.parameter->name, " once more");
          take(std::move(factors));
        });
      } else if (path.ends_with(factor_b)) {
        static_cast<void>(partner(tensor, factor_a));
      } else if (path.find(".lora_") != std::string_view::npos) {
        refuse(tensor, "gatefold applies a LoRA to linear layers and experts, with no bias or magnitude");
      }
    }
    if (taken.empty())
      fail<MismatchError>(shown(files_.tensors().begin()->second.file), ": adapts no matrix of the model");
  }

  /// PEFT stores the embedding and the head too if it adapts one of them. Throws `UnsupportedError` unless they are the
  /// model's own. `read` gives a row of the model's, and returns by what share of its length rounding may have moved
  /// it.
  [[gnu::cold]] void check_other_tensors(
      FunctionRef<double(const Parameter&, std::size_t row, float* out)> read) const {
    for (const auto& [name, tensor] : files_.tensors()) {
      if (name.find(".lora_") != std::string::npos) continue;
      const auto found = slices_.find(without_wrappers(name.substr(name.starts_with(prefix) ? prefix.size() : 0)));
      const Parameter* own = found != slices_.end() ? found->second.front().parameter : nullptr;
      if (own == nullptr || own->matrix == nullptr || own->shape != tensor.shape)
        refuse(tensor, "it replaces a parameter, or one of another size");
      std::vector<float> ours(own->columns());
      std::vector<float> theirs(ours.size());
      for (std::size_t row = 0; row < own->rows(); ++row) {
        const double rounding = read(*own, row, ours.data());
        files_.read(tensor, row * ours.size(), theirs);
        double excess = 0;
        for (std::size_t at = 0; at < ours.size(); ++at)
          excess += std::pow(double{ours[at]} - theirs[at], 2) - std::pow(rounding * theirs[at], 2);
        if (excess > 1e-8) refuse(tensor, concat("its row ", row, " differs from the model's"));
      }
    }
  }

 private:
  static constexpr std::string_view prefix = "base_model.model.";
  static constexpr std::string_view factor_a = ".lora_A.weight";
  static constexpr std::string_view factor_b = ".lora_B.weight";
  static constexpr std::string_view wrapper = ".base_layer";

  static TensorFiles weights_in(const std::filesystem::path& folder) {
    if (!is_present(folder / "adapter_model.safetensors") && is_present(folder / "adapter_model.bin")) {
      fail<UnsupportedError>(shown(folder), ": has its weights only as adapter_model.bin, a Python pickle; load the ",
                             "adapter in PEFT and call save_pretrained to get adapter_model.safetensors");
    }
    TensorFiles files(folder / "adapter_model.safetensors");
    if (files.tensors().empty()) fail<FileError>(shown(folder), ": its adapter_model.safetensors has no tensors");
    return files;
  }

  [[noreturn]] static void refuse(const StoredTensor& tensor, std::string_view why) {
    fail<UnsupportedError>(shown(tensor.file), ": the tensor ", excerpt(tensor.name), " cannot be applied: ", why);
  }

  static std::string without_wrappers(std::string name) {
    for (std::size_t at = 0; (at = name.find(wrapper)) != std::string::npos;) name.erase(at, wrapper.size());
    return name;
  }

  [[nodiscard]] const StoredTensor& partner(const StoredTensor& tensor, std::string_view ending) const {
    const std::string name = concat(tensor.name.substr(0, tensor.name.size() - ending.size()), ending);
    const StoredTensor* found = files_.find(name);
    if (found == nullptr) fail<FileError>(shown(tensor.file), ": the tensor ", excerpt(name), " is missing");
    return *found;
  }

  /// The model's tensor that a module's LoRA is for. A module of experts has two, and PEFT wraps it once for each.
  [[nodiscard, gnu::cold]] std::string tensor_of(const std::string& path) const {
    const std::string module = without_wrappers(path);
    std::size_t depth = (path.size() - module.size()) / wrapper.size();
    for (const char* name : {".down_proj", ".up_proj", ".gate_up_proj"}) {
      if (slices_.contains(module + name) && config_.targets_parameter(module + name) && depth-- == 0)
        return module + name;
    }
    return module + ".weight";
  }

  [[nodiscard]] std::vector<float> values_of(const StoredTensor& tensor) const {
    std::vector<float> values(tensor.elements);
    files_.read(tensor, 0, values);
    for (const float& value : values) {
      if (!is_finite(value)) tensor.refuse("has a value that is not finite");
    }
    return values;
  }

  [[gnu::cold]] void read_pair(const std::string& path, const StoredTensor& a,
                               FunctionRef<void(LoraFactors)> take) const {
    const std::string tensor = tensor_of(path);
    const auto found = slices_.find(tensor);
    // A multimodal model has its head under a longer name.
    const bool of_tied_head =
        family_ != nullptr && family_->tied && concat(".", tensor).ends_with(concat(".", family_->head_tensor));
    if (found == slices_.end() && of_tied_head && family_->replaceable_part.empty())
      refuse(a, "this head multiplies by the embedding's matrix, and takes no adapter");
    if (found == slices_.end() && family_ != nullptr && starts_as_any(family_->unused, tensor)) return;
    if (found == slices_.end())
      fail<MismatchError>(shown(a.file), ": adapts ", excerpt(tensor), ", which the model does not have");
    const std::vector<Slice>& slices = found->second;
    if (family_ != nullptr && !family_->reordered.empty() && tensor.find(family_->reordered) != std::string::npos)
      refuse(a, "this model comes from a GGUF file that has those weights in another order");
    bool stored_transposed = true;
    for (const Slice& slice : slices) {
      if (slice.parameter->matrix == nullptr || slice.parameter->shape.size() != 2 || slice.convert.load != nullptr)
        refuse(a, concat(slice.parameter->name, " is not the matrix of a linear layer"));
      stored_transposed &= slice.transpose;
    }

    Shape shape = shapes_of(slices).begin()->second;
    const std::size_t experts = shape.size() == 3 ? shape[0] : 1;
    const std::size_t inputs = shape[shape.size() - (stored_transposed ? 2 : 1)];
    const std::size_t outputs = shape[shape.size() - (stored_transposed ? 1 : 2)];
    const std::string target = config_.targets_parameter(tensor) ? tensor : without_wrappers(path);
    const std::size_t rank = config_.rank(target);
    if (rank > LoraTerm::max_rank) refuse(a, concat("its rank is above the limit of ", LoraTerm::max_rank));
    const StoredTensor& b = partner(a, factor_b);
    check_shape(concat(shown(a.file), ": tensor ", a.name), Shape{experts * rank, inputs}, a.shape);
    check_shape(concat(shown(b.file), ": tensor ", b.name), Shape{outputs, rank * experts}, b.shape);

    const std::vector<float> of_inputs = values_of(a);   // (experts, rank, inputs)
    const std::vector<float> of_outputs = values_of(b);  // (outputs, rank, experts)
    const auto scale = static_cast<float>(config_.scale(target, rank));
    for (const Slice& slice : slices) {
      const std::size_t expert = slice.leading.empty() ? 0 : slice.leading[0];
      const auto factor = [&](bool of_output, std::size_t channel, std::size_t k) {
        return of_output ? of_outputs[(channel * rank + k) * experts + expert]
                         : of_inputs[(expert * rank + k) * inputs + channel];
      };
      const bool rows_are_outputs = slice.transpose == stored_transposed;
      LoraFactors own{slice.parameter, rank, {}, {}, of_tied_head};
      for (std::size_t at = 0; at < rank * slice.columns(); ++at)
        own.down.push_back(factor(!rows_are_outputs, slice.first_column + at % slice.columns(), at / slice.columns()));
      for (std::size_t at = 0; at < slice.rows() * rank; ++at)
        own.up.push_back(scale * factor(rows_are_outputs, slice.stored_row(at / rank), at % rank));
      take(std::move(own));
    }
  }

  PeftConfig config_;
  TensorFiles files_;
  const ModelDescription* family_;
  std::map<std::string, std::vector<Slice>> slices_;  // by the names that the model's tensors may have
};

}  // namespace gatefold::detail
