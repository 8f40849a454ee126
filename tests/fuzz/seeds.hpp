// Valid files of each kind, from which a fuzzer starts.
#pragma once

#include <array>
#include <set>
#include <string>
#include <vector>

#include "support/chat.hpp"
#include "support/families.hpp"
#include "support/models.hpp"

namespace gatefold::test::seeds {

using Files = std::vector<std::string>;

inline const std::filesystem::path fixtures = GATEFOLD_FIXTURES;

/// Those below a folder of the fixtures whose names end so, in a fixed order.
inline std::set<std::filesystem::path> paths(const std::string& folder, std::string_view ending) {
  std::set<std::filesystem::path> found;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(fixtures / folder)) {
    if (entry.path().filename().string().ends_with(ending)) found.insert(entry.path());
  }
  return found;
}

inline Files contents(const std::set<std::filesystem::path>& files) {
  Files all;
  for (const auto& file : files) all.push_back(detail::read_file(file));
  return all;
}

inline Files safetensors() {
  return contents({family("qwen2") / "model.safetensors", family("gpt_oss_mxfp4") / "model.safetensors",
                   fixtures / "offload/reference.safetensors", fixtures / "sessions/granitemoe-1.safetensors"});
}

inline Files gguf() {
  auto files = paths("families", ".gguf");
  files.insert({test::gguf("mixed.gguf"), test::gguf("mixtral.gguf"), test::gguf("llama.gguf")});
  return contents(files);
}

/// A config.json that also names the fixture with its weights, and holds the folder's other JSON files.
inline Files config() {
  const auto beside = detail::Json::parse(R"({
    "generation_config.json": {"do_sample": true, "top_k": 5, "top_p": 0.9, "eos_token_id": [2, 3]},
    "tokenizer_config.json": {"chat_template": [{"name": "default", "template": "{{ eos_token }}"}],
                              "eos_token": {"content": "</s>"}, "model_max_length": 8, "add_eos_token": true,
                              "add_prefix_space": true, "legacy": false, "additional_special_tokens": ["<a>"]},
    "added_tokens.json": {"<b>": 500},
    "special_tokens_map.json": {"bos_token": "<s>"},
    "sentence_bert_config.json": {"max_seq_length": 8, "do_lower_case": true, "processing_kwargs": {"text": {}}},
    "config_sentence_transformers.json": {"prompts": {"query": "a "}, "default_prompt_name": "query"},
    "modules.json": [{"name": "0", "path": "", "type": "sentence_transformers.models.Transformer"},
                     {"name": "1", "path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
                     {"name": "2", "path": "2_Normalize", "type": "sentence_transformers.models.Normalize"}],
    "1_Pooling/config.json": {"pooling_mode": ["mean", "max"], "include_prompt": false}})");
  Files all;
  for (const auto& file : paths("families", "config.json")) {
    detail::Json json = detail::read_json(file);
    json["fixture"] = file.parent_path().filename().string();
    json["files"] = beside;
    all.push_back(json.dump());
  }
  detail::Json sharded = detail::read_json(checkpoint("llama") / "config.json");
  sharded["files"]["model.safetensors.index.json"] =
      detail::read_json(checkpoint("llama") / "model.safetensors.index.json");
  all.push_back(sharded.dump());
  return all;
}

inline Files tokenizer() { return contents(paths("tokenizers", "tokenizer.json")); }

inline Files chat_template() {
  Files all = contents(paths("chat", ".jinja"));
  for (const char* name : {"reference.json", "formatting.json"}) {
    const detail::Json reference = detail::read_json(chat_fixture(name));
    for (const detail::Json& pair : reference.at("snippets")) all.push_back(pair[0].get<std::string>());
  }
  return all;
}

inline Files packed() {
  const ScratchFolder folder;
  Files all;
  for (const char* name : {"bert", "deepseek_v3", "glm4_moe", "gpt_oss_mxfp4", "mistral", "qwen2_moe", "switch"}) {
    save_packed(load_family(family(name), {.weights = Format::q4}), folder.path() / name,
                {.tokenizer = tokenizer_file("digits")});
    all.push_back(detail::read_file(folder.path() / name));
  }
  return all;
}

inline Files trace() {
  return contents({fixtures / "offload/trace-1.safetensors", fixtures / "offload/trace-2.safetensors"});
}
inline Files predictor() {
  return contents({fixtures / "offload/linear-1.safetensors", fixtures / "offload/linear-2.safetensors"});
}

/// One of each kind: limited, endless, with a source, and with keys alone in 8 bits.
inline std::array<Session<AnyModel>, 4> new_sessions() {
  static const std::array models{load_family(family("qwen2")), load_family(family("mistral")),
                                 load_family(family("t5")), load_family(family("deepseek_v3"))};
  return {Session(models[0], {.context = 70, .threads = 1}),
          Session(models[1], {.context = endless, .chunk = 2, .threads = 1, .cache = Format::f16}),
          Session(models[2], {.context = 8, .threads = 1}),
          Session(models[3], {.context = 8, .threads = 1, .cache = Format::q8})};
}

inline Files session() {
  const ScratchFolder folder;
  const std::array<std::uint8_t, 3> mask{1, 0, 1};
  Files all;
  for (Session<AnyModel>& one : new_sessions()) {
    if (one.takes_source()) one.set_source({1, 2, 3}, {.attention_mask = mask});
    one.forward({4, 5, 6}, {.attention_mask = mask});
    if (one.context() == endless) one.forward(std::vector<Token>(200, 7));
    save_session(one, folder.path() / "session");
    all.push_back(detail::read_file(folder.path() / "session"));
  }
  return all;
}

inline Files schema() {
  return {R"({"type": "object", "required": ["a"], "additionalProperties": false, "title": "t", "properties":
              {"a": {"type": ["integer", "null"]}, "b": {"enum": [1.5, "x", [true], {"c": null}]}}})",
          R"({"type": "array", "items": {"type": "object", "additionalProperties": {"type": "string"}}})",
          R"({"$defs": {"n": {"type": "number", "minimum": -1.5, "exclusiveMaximum": 20}}, "prefixItems": [
              {"$ref": "#/$defs/n"}, {"oneOf": [{"const": null}, {"$ref": "#"}]}], "type": "array", "maxItems": 3})",
          R"({"allOf": [{"pattern": "^(?!a)[a-f\\d]{2,5}(x|é+)?$"}, {"maxLength": 6}], "type": "string"})",
          R"({"propertyNames": {"format": "date"}, "additionalProperties": {"type": "integer", "multipleOf": 3}})",
          R"({"type": ["number", "boolean"]})",
          "{}"};
}

/// An adapter_config.json, which names its base model among the fixtures.
inline Files adapter() { return contents(paths("adapters", "adapter_config.json")); }

/// A line with the marks of a template, and a model's reply in that template's syntax.
inline Files reply() {
  return {
      "<tool_call>\n<tool_call>{\"name\": \"f\", \"arguments\": {\"a\": [1.5, \"\\u00e9\"]}}</tool_call>",
      "<|start_of_role|>\n<think>Hm</think>So <|tool_call|>[{\"arguments\": {}, \"name\": \"f\"}]",
      "<tool_call> <parameter=\n<tool_call>\n<function=f>\n<parameter=a>\nb\n</parameter>\n</function>\n</tool_call>",
      "<|tool_call>\n<|tool_call>call:f{a:{b:[true,<|\"|>c<|\"|>]}}<tool_call|>",
      "List of tools: \n<|tool_call_start|>[f(a='b\\n', c={\"d\": None}), f()]<|tool_call_end|>"};
}

}  // namespace gatefold::test::seeds
