// Reads and writes the weights of sentence-transformers' Dense modules.
//
// `ModelInfo::sentence_config` lists each module's tensors under the name of its safetensors file, with their "shape"
// and the "first" of their values in `ModelInfo::sentence_weights`.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "../../io/safetensors_writer.hpp"
#include "../../io/tensor_files.hpp"
#include "../../module/model_info.hpp"
#include "sentence_files.hpp"

namespace gatefold::detail {

[[gnu::cold]] inline void read_dense_modules(const std::filesystem::path& folder, ModelInfo& info) {
  if (info.sentence_config.empty()) return;
  Json files = parse_json_object(info.sentence_config, shown(folder));
  std::vector<float> values;
  for (const SentenceModule& step : modules_of({files, shown(folder)})) {
    if (step.kind != "Dense" || step.file.empty() || files.contains(step.weights_file())) continue;
    const std::filesystem::path path = module_path(folder, step.weights_file());
    if (!is_present(path)) continue;  // the model works without it, and `embed` names it
    const TensorFiles weights(path);
    for (const auto& [name, tensor] : weights.tensors()) {
      files[step.weights_file()][name] = {{"shape", tensor.shape}, {"first", values.size()}};
      values.resize(values.size() + tensor.elements);
      weights.read(tensor, 0, std::span(values).last(tensor.elements));
    }
  }
  if (values.empty()) return;
  info.sentence_config = files.dump();
  info.sentence_weights = std::make_shared<const std::vector<float>>(std::move(values));
}

[[gnu::cold]] inline void write_dense_modules(const ModelInfo& info, const std::filesystem::path& folder,
                                              AtomicFiles& out) {
  if (!info.sentence_weights) return;
  const std::string subject = "the model's sentence config";
  const Config files(parse_json_object(info.sentence_config, subject), subject);
  for (const SentenceModule& step : modules_of(files)) {
    if (step.kind != "Dense" || files.find(step.weights_file()) == nullptr) continue;
    const Config tensors = files.object(step.weights_file());
    std::vector<TensorSpec> specs;
    std::string data;
    for (const auto& [name, entry] : tensors.json().get_ref<const Json::object_t&>()) {
      const std::span<const float> values = dense_tensor(tensors.object(name), info);
      const std::vector<Token> shape = tensors.object(name).tokens("shape");
      specs.push_back({name, Element::f32, std::vector<std::size_t>(shape.begin(), shape.end())});
      data.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
    }
    const std::filesystem::path path = module_path(folder, step.weights_file());
    out.add(path, SafetensorsLayout(path, std::move(specs)).header + data);
  }
}

}  // namespace gatefold::detail
