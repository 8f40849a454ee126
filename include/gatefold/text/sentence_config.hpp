// Reads sentence-transformers' settings. A key that changes an embedding is either honoured or named in an error.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <iterator>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../checkpoint/hf/sentence_files.hpp"
#include "embed_options.hpp"

namespace gatefold::detail {

inline void refuse_keys_but(const Config& config, std::initializer_list<std::string_view> known) {
  for (const auto& [key, value] : config.json().get_ref<const Json::object_t&>()) {
    if (!value.is_null() && std::ranges::find(known, key) == known.end()) config.unsupported(key);
  }
}

/// The arguments with which the Transformer module loads one of its parts, less those that say where the files are.
/// They have an old and a new key, of which the old one counts.
[[gnu::cold]] inline Config loading_arguments(const Config& transformer, const char* old_key, const char* new_key) {
  const Config all = transformer.object(transformer.find(old_key) != nullptr ? old_key : new_key);
  Json keys = all.json();
  for (const char* key : {"trust_remote_code", "subfolder", "token", "cache_dir", "revision", "local_files_only"}) {
    keys.erase(key);
  }
  return {std::move(keys), all.subject()};
}

[[gnu::cold]] inline void read_tokenizer_arguments(const Config& arguments, EmbedSettings& settings) {
  refuse_keys_but(arguments, {"model_max_length", "truncation_side", "padding_side", "use_fast"});
  arguments.require("padding_side", "right");  // padding on the left would move the positions
  arguments.require("truncation_side", "right");
  if (arguments.find("model_max_length") != nullptr) {
    const bool limited = arguments.number("model_max_length", 0) <= Config::max_size;
    settings.max_tokens = limited ? arguments.size("model_max_length") : SIZE_MAX;
  }
}

/// `processing_kwargs` holds the arguments of each call to the tokenizer. Its other parts are for other kinds of input.
[[gnu::cold]] inline void read_processing(const Config& processing, EmbedSettings& settings) {
  Json merged = processing.object("text").json();
  merged.update(processing.object("common").json());
  const Config call(std::move(merged), processing.subject());
  refuse_keys_but(call,
                  {"max_length", "truncation", "add_special_tokens", "padding", "padding_side", "pad_to_multiple_of",
                   "return_attention_mask", "return_token_type_ids", "return_tensors", "verbose"});
  call.require("padding_side", "right");
  call.require("return_attention_mask", true);
  settings.add_special_tokens = call.flag("add_special_tokens", true);
  settings.max_tokens = call.size("max_length", settings.max_tokens);
  const Json truncation = call.json().value("truncation", Json(true));
  if (truncation == false || truncation == "do_not_truncate" || truncation.is_null()) {
    settings.max_tokens = SIZE_MAX;
  } else if (truncation != true && truncation != "longest_first" && truncation != "only_first") {
    call.unsupported("truncation", "longest_first, only_first and do_not_truncate");
  }
}

/// The module must give the last layer's rows for a plain text.
[[gnu::cold]] inline void refuse_other_outputs(const Config& transformer) {
  transformer.require("transformer_task", "feature-extraction");
  transformer.require("module_output_name", "token_embeddings");
  const Config inputs = transformer.object("modality_config");
  if (inputs.find("message") != nullptr) inputs.unsupported("message", "texts without a chat template");
  inputs.object("text").require("method", "forward");
  inputs.object("text").require("method_output_name", "last_hidden_state");
}

[[gnu::cold]] inline void read_transformer(const Config& transformer, const std::string& prompt_name,
                                           EmbedSettings& settings) {
  refuse_keys_but(transformer, {"max_seq_length", "do_lower_case", "processing_kwargs", "model_args", "model_kwargs",
                                "config_args", "config_kwargs", "tokenizer_args", "processor_kwargs",
                                "transformer_task", "modality_config", "module_output_name", "backend", "unpad_inputs",
                                "query_length", "document_length", "query_expansion"});
  refuse_other_outputs(transformer);
  refuse_keys_but(loading_arguments(transformer, "model_args", "model_kwargs"),
                  {"dtype", "torch_dtype", "attn_implementation", "add_pooling_layer", "use_safetensors"});
  refuse_keys_but(loading_arguments(transformer, "config_args", "config_kwargs"), {"use_cache"});
  settings.lower_case = transformer.flag("do_lower_case");
  settings.max_tokens = transformer.size("max_seq_length", SIZE_MAX);
  read_tokenizer_arguments(loading_arguments(transformer, "tokenizer_args", "processor_kwargs"), settings);
  if (prompt_name == "query" || prompt_name == "document")
    settings.max_tokens = transformer.size(prompt_name + "_length", settings.max_tokens);
  if (prompt_name == "query" && transformer.find("query_expansion") != nullptr)
    transformer.unsupported("query_expansion");
  read_processing(transformer.object("processing_kwargs"), settings);
}

/// Early files have a flag for each mode, and later ones name one or several.
[[gnu::cold]] inline std::vector<Pooling> read_poolings(const Config& pooling) {
  struct Mode {
    Pooling pooling;
    const char* name;
    const char* flag;
  };
  static constexpr Mode modes[] = {{Pooling::first, "cls", "pooling_mode_cls_token"},
                                   {Pooling::maximum, "max", "pooling_mode_max_tokens"},
                                   {Pooling::mean, "mean", "pooling_mode_mean_tokens"},
                                   {Pooling::scaled_sum, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
                                   {Pooling::weighted_mean, "weightedmean", "pooling_mode_weightedmean_tokens"},
                                   {Pooling::last, "lasttoken", "pooling_mode_lasttoken"}};
  std::vector<Pooling> chosen;
  Json others = pooling.json();
  for (const Mode& mode : modes) {
    if (pooling.flag(mode.flag)) chosen.push_back(mode.pooling);
    others.erase(mode.flag);
  }
  refuse_keys_but({std::move(others), pooling.subject()},
                  {"pooling_mode", "include_prompt", "embedding_dimension", "word_embedding_dimension"});
  const Json* names = pooling.find("pooling_mode");
  if (names == nullptr) return chosen.empty() ? std::vector{Pooling::mean} : chosen;

  if (names->empty() || names->size() > std::size(modes)) pooling.refuse("pooling_mode", "one to six modes");
  chosen.clear();
  for (const Json& name : *names) {  // a single name is a range of one
    const Mode* found = std::ranges::find_if(modes, [&](const Mode& mode) { return name == mode.name; });
    if (found == std::end(modes))
      pooling.unsupported("pooling_mode", "cls, max, mean, mean_sqrt_len_tokens, weightedmean and lasttoken");
    chosen.push_back(found->pooling);
  }
  return chosen;
}

[[gnu::cold]] inline EmbedModule read_dense(const Config& files, const SentenceModule& step, const ModelInfo& info) {
  if (files.find(step.file) == nullptr || files.find(step.weights_file()) == nullptr)
    fail<FileError>(files.subject(), ": the Dense module lacks ",
                    excerpt(files.find(step.file) == nullptr && !step.file.empty() ? step.file : step.weights_file()));
  const Config keys = files.object(step.file);
  refuse_keys_but(keys, {"in_features", "out_features", "bias", "activation_function", "use_residual",
                         "module_input_name", "module_output_name"});
  const std::string activation = keys.text("activation_function", "torch.nn.modules.activation.Tanh");
  const bool tanh = activation == "torch.nn.modules.activation.Tanh";
  if (!tanh && activation != "torch.nn.modules.linear.Identity")
    keys.unsupported("activation_function", "Tanh and Identity");
  const std::size_t inputs = keys.size("in_features");
  const std::size_t outputs = keys.size("out_features");
  const auto tensor = [&](const char* name, const Json& shape) {
    const Config entry = files.object(step.weights_file()).object(name);
    const std::span<const float> values = dense_tensor(entry, info);
    if (*entry.find("shape") != shape) entry.refuse("shape", shape.dump());
    return values;
  };
  EmbedModule dense{.weight = tensor("linear.weight", Json::array({outputs, inputs})),
                    .outputs = outputs,
                    .tanh = tanh,
                    .has_residual = keys.flag("use_residual")};
  if (keys.flag("bias", true)) dense.bias = tensor("linear.bias", Json::array({outputs}));
  if (dense.has_residual && inputs != outputs)
    dense.residual = tensor("residual.weight", Json::array({outputs, inputs}));
  return dense;
}

/// Follows modules.json, and returns the name of the config file of the pooling that counts, which is the last.
[[gnu::cold]] inline std::string read_modules(const Config& files, const ModelInfo& info, EmbedSettings& settings) {
  settings.normalize_result = false;
  std::string pooling_file;
  std::set<std::string> names;
  for (bool first = true; const SentenceModule& step : modules_of(files)) {
    const auto& [entry, kind, file] = step;
    const bool follows = kind == "Pooling" || kind == "Dense" || kind == "Normalize" || kind == "Dropout";
    if (std::exchange(first, false) ? kind != "Transformer" : !follows)
      entry.unsupported("type", "a Transformer, and after it Pooling, Dense, Normalize and Dropout");
    if (entry.find("name") != nullptr && !names.insert(entry.find("name")->dump()).second)
      entry.refuse("name", "another for each module");
    if (kind == "Pooling") {
      pooling_file = file;
      settings.modules.clear();
    } else if (kind == "Normalize" || kind == "Dense") {
      files.object(file).require("module_input_name", "sentence_embedding");
      files.object(file).require("module_output_name", "sentence_embedding");
      settings.modules.push_back(kind == "Dense" ? read_dense(files, step, info) : EmbedModule());
    }
  }
  return pooling_file;
}

[[gnu::cold]] inline std::string default_prompt(const Config& model) {
  const std::string name = model.text("default_prompt_name", "");
  const Config prompts = model.object("prompts");
  // Every model has these two, which are empty unless it says otherwise.
  if (!name.empty() && name != "query" && name != "document" && !prompts.json().contains(name))
    model.refuse("default_prompt_name", "the name of one of the prompts");
  return prompts.text(name, "");
}

[[gnu::cold]] inline std::string named_prompt(const Config& model, const std::string& name) {
  const Config prompts = model.object("prompts");
  if (name != "query" && name != "document" && !prompts.json().contains(name))
    fail<InputError>("the checkpoint has no prompt named ", excerpt(name), "; it has ", excerpt(prompts.json().dump()));
  for (const char* other : {"document", "passage", "corpus"}) {
    if (name == "document" && !prompts.text(other, "").empty()) return prompts.text(other, "");
  }
  return prompts.text(name, "");
}

/// `files` holds each file under its name. What `options` sets takes the place of what they say.
[[gnu::cold]] inline EmbedSettings read_sentence_config(const Config& files, const ModelInfo& info,
                                                        const EmbedOptions& options) {
  EmbedSettings settings;
  const Config model = files.object(prompts_file);
  model.require("model_type", "SentenceTransformer");
  const bool has_modules = files.find(modules_file) != nullptr;
  const std::string pooling_file = has_modules ? read_modules(files, info, settings) : usual_pooling_file;
  read_transformer(files.object(sentence_file), options.prompt_name, settings);
  if (has_modules && !options.pooling && files.find(pooling_file) == nullptr) {
    fail<FileError>(files.subject(), ": ",
                    pooling_file.empty() ? "modules.json has no Pooling module with a path"
                                         : concat(excerpt(pooling_file), " is missing, though modules.json names it"),
                    "; EmbedOptions::pooling can say how to pool");
  }
  const Config pooling = files.object(pooling_file);
  settings.pool_prefix = pooling.flag("include_prompt", true);
  settings.max_width = model.size("truncate_dim", SIZE_MAX);

  if (options.prefix) {
    settings.prefix = *options.prefix;
  } else {
    settings.prefix = options.prompt_name.empty() ? default_prompt(model) : named_prompt(model, options.prompt_name);
  }
  settings.max_tokens = options.max_tokens.value_or(settings.max_tokens);
  settings.poolings = options.pooling ? std::vector{*options.pooling} : read_poolings(pooling);
  if (options.normalize) {
    while (!settings.modules.empty() && settings.modules.back().weight.empty()) settings.modules.pop_back();
    settings.normalize_result = *options.normalize;
  }
  return settings;
}

}  // namespace gatefold::detail
