// Each file, key and tensor that transformers or llama.cpp acts on is honoured, refused by name, or changes nothing.
#include <doctest/doctest.h>

#include <gatefold/family.hpp>
#include <gatefold/offload.hpp>

#include "support/edited_gguf.hpp"
#include "support/families.hpp"
#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;
namespace fs = std::filesystem;

namespace {

using detail::Json;

/// The last row for the reference ids of the tiny checkpoint `original`, from the model at `path`.
Doubles last_row(const fs::path& original, const fs::path& path) {
  const auto tokens = [&](const char* name) {
    const auto values = load_tensor<dynamic>(original / "reference.safetensors", name);
    return std::vector<Token>(values.begin(), values.end());
  };
  const AnyModel model = original.parent_path().filename() == "families" ? load_family(path, as_f32(), original)
                                                                         : load_tiny(path, as_f32());
  Session session(model, {.context = 128, .threads = 1});
  if (session.takes_source()) session.set_source(tokens("source"));
  const auto rows = session.forward_all(tokens("ids"));
  return doubles(rows.slice(rows.shape()[0] - 1, 1));
}

/// Checks a case of a table that make_model_settings.py wrote. `edited` is `unedited` with the case's patch.
void check_case(const Json& expected, const fs::path& original, const fs::path& unedited, const fs::path& edited) {
  INFO(expected["model"].dump(), " with ", expected["patch"].dump());
  if (expected.contains("refused")) {
    CHECK_REFUSED(Error, expected["refused"].get<std::string>().c_str(), last_row(original, edited));
  } else if (expected.contains("type")) {
    CHECK(model_type(edited) != model_type(unedited));
  } else if (expected.contains("same")) {
    CHECK(last_row(original, edited) == last_row(original, unedited));
  } else {
    Doubles found = last_row(original, edited);
    found.resize(expected["logits"].size());
    CHECK(error_of(found, expected["logits"].get<Doubles>()) < 1e-4);  // the promised agreement
  }
}

Json table(const char* name) {
  return detail::read_json(fs::path(GATEFOLD_FIXTURES) / "settings" / name, Json::value_t::array);
}

/// Takes `prefix` off the names of a folder's tensors, and adds tensors that hold one zero.
void edit_tensors(const EditedCheckpoint& folder, std::string_view prefix, const std::vector<std::string>& more = {}) {
  const std::string file = detail::read_file(folder.path() / "model.safetensors");
  std::uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  std::string data = file.substr(8 + length);
  Json header;
  for (const auto& [name, entry] : Json::parse(file.substr(8, length)).get<Json::object_t>()) {
    header[name.substr(name.starts_with(prefix) ? prefix.size() : 0)] = entry;
  }
  for (const std::string& name : more) {
    header[name] = {{"dtype", "F32"}, {"shape", {1}}, {"data_offsets", {data.size(), data.size() + 4}}};
    data.append(4, '\0');
  }
  folder.write("model.safetensors", with_length(header.dump()) + data);
}

}  // namespace

TEST_CASE("each key of config.json gives transformers' results, or is refused by name") {
  for (const Json& expected : table("config.json")) {
    const fs::path original = fs::path(GATEFOLD_FIXTURES) / expected["model"].get<std::string>();
    check_case(expected, original, original, EditedCheckpoint(original, expected["patch"].dump()).path());
  }
}

TEST_CASE("each key of a GGUF file gives the results of the config.json that says the same, or is refused by name") {
  for (const Json& expected : table("gguf.json")) {
    const fs::path original = fs::path(GATEFOLD_FIXTURES) / expected["model"].get<std::string>();
    check_case(expected, original, original / "model.gguf",
               EditedGguf(original / "model.gguf", expected["patch"]).file());
  }
}

TEST_CASE("a GGUF file without the keys for routing is known by its sizes") {
  const auto config_with = [](const char* name, const std::string& prefix, const Json& patch, bool biased = true) {
    auto [keys, tensors] = detail::read_gguf(family(name) / "model.gguf");
    for (const char* key : {"expert_group_count", "expert_group_used_count"}) keys.erase(prefix + key);
    for (const auto& [key, value] : patch.get<Json::object_t>()) keys.merge_patch({{prefix + key, value}});
    if (!biased) std::erase_if(tensors, [](const auto& entry) { return entry.first.ends_with("exp_probs_b.bias"); });
    return GgufConfig(keys, tensors, name, detail::known_families()).config;
  };
  const auto groups = [&](const Json& patch) {
    const Json config = config_with("deepseek_v3", "deepseek2.", patch);
    return std::pair(config["n_group"].get<int>(), config["topk_group"].get<int>());
  };
  const Json v3 = {{"expert_count", 256}, {"expert_used_count", 8}};
  CHECK(groups(v3) == std::pair(8, 4));
  CHECK(groups({{"expert_count", 384}, {"expert_used_count", 8}}) == std::pair(1, 1));  // Kimi-K2
  CHECK(groups({{"expert_count", 64}, {"expert_used_count", 6}}) == std::pair(1, 1));   // Moonlight
  CHECK(groups({{"expert_count", 256}, {"expert_used_count", 8}, {"expert_group_count", 1}}) == std::pair(1, 1));
  CHECK(!config_with("glm4_moe", "glm4moe.", v3).contains("n_group"));

  const Json flash = {{"expert_gating_func", nullptr}};  // GLM-4.7-Flash, or without the bias DeepSeek-V2
  CHECK(config_with("deepseek_v3", "deepseek2.", flash)["model_type"] == "deepseek_v3");
  CHECK_REFUSED(UnsupportedError, "expert_gating_func", config_with("deepseek_v3", "deepseek2.", flash, false));
}

TEST_CASE("a token id that llama.cpp saved as missing is missing") {
  const fs::path file = family("qwen3") / "model.gguf";
  const ScratchFolder folder;
  const std::string key = with_length("tokenizer.ggml.eot_token_id") + bytes_of(4U) + bytes_of(UINT32_MAX);
  std::ofstream(folder.path() / "a.gguf", std::ios::binary) << with_keys(detail::read_file(file), {key});
  CHECK(load_family(folder.path() / "a.gguf").info.end_tokens == load_family(file).info.end_tokens);
}

TEST_CASE("a GGUF file's leftover tensors are passed over, unless they would change the logits") {
  const fs::path original = family("qwen3");
  const fs::path file = original / "model.gguf";
  const EditedGguf spare(file, Json::object(),
                         {"blk.0.attn_rot_embd", "blk.1.attn_rot_embd.weight", "cls.output.weight", "dense_2.weight"});
  CHECK(last_row(original, spare.file()) == last_row(original, file));
  for (const char* name : {"output.bias", "blk.0.attn_q.scale", "blk.0.ffn_up.bias", "blk.1.ffn_up_shexp.weight",
                           "rope_factors_long.weight", "blk.0.attn_q.weight.lora_a", "blk.2.attn_norm.weight"}) {
    CHECK_REFUSED(MismatchError, name, load_family(EditedGguf(file, Json::object(), {name}).file()));
  }
}

TEST_CASE("a folder's leftover tensors are passed over, unless they would change the logits") {
  for (const auto& [name, spare] : {std::pair{"qwen3", "model.layers.1.self_attn.rotary_emb.inv_freq"},
                                    {"qwen3", "layers.0.self_attn.rotary_emb.cos_cached"},
                                    {"qwen3", "model.rotary_emb.original_inv_freq"},
                                    {"qwen3", "v_head.summary.weight"},
                                    {"glm4_moe_plain", "layers.2.eh_proj.weight"},
                                    {"bert", "embeddings.position_ids"},
                                    {"bert", "cls.seq_relationship.weight"},
                                    {"t5", "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"}}) {
    INFO(std::string(spare));
    const EditedCheckpoint folder(family(name));
    edit_tensors(folder, "", {spare});
    CHECK(last_row(family(name), folder.path()) == last_row(family(name), family(name)));
  }
  for (const char* name : {"lm_head.bias", "score.weight", "model.layers.2.input_layernorm.weight", "norm.weight",
                           "model.layers.0.mlp.up_proj.weight_scale", "model.layers.0.mlp.up_proj.lora_A.weight"}) {
    const EditedCheckpoint folder(family("qwen3"));
    edit_tensors(folder, "", {name});
    CHECK_REFUSED(MismatchError, name, load_family(folder.path()));
  }
}

TEST_CASE("each family loads with the names that its base model saves, and saves with its own") {
  std::vector<fs::path> originals{checkpoint("llama_tied"), checkpoint("mixtral_fused"), checkpoint("granitemoe")};
  originals.insert(originals.end(), fs::directory_iterator(family("")), fs::directory_iterator());
  for (const fs::path& original : originals) {
    INFO(original.string());
    const EditedCheckpoint folder(original);
    edit_tensors(folder, original.filename() == "bert_heads" ? "bert." : "model.");
    CHECK(last_row(original, folder.path()) == last_row(original, original));
  }
  const EditedCheckpoint base("llama_tied", R"({"architectures": ["LlamaModel"]})");
  edit_tensors(base, "model.");
  const ScratchFolder saved;
  save(load_tiny(base.path()), saved.path());
  CHECK(detail::TensorFiles(saved.path()).find("model.embed_tokens.weight") != nullptr);

  const EditedCheckpoint untied("granitemoe", R"({"tie_word_embeddings": false})");
  edit_tensors(untied, "model.");
  CHECK_REFUSED(MismatchError, "lm_head.weight is missing", load_tiny(untied.path()));
}

TEST_CASE("an adapter is refused as such, beside a model or alone") {
  const EditedCheckpoint folder("granitemoe");
  const ScratchFolder cache;
  const LoadOptions streaming{.experts = streamed({.memory = 1U << 20U, .cache_folder = cache.path()})};
  folder.write("adapter_model.safetensors", "");
  CHECK_NOTHROW(
      load_tiny(folder.path(), streaming));  // transformers goes by the adapter's config; this fills the cache

  folder.write("adapter_config.json", R"({"peft_type": "LORA"})");
  for (const char* name : {"", "config.json", "adapter_config.json", "adapter_model.safetensors"}) {
    CHECK_REFUSED(UnsupportedError, "PEFT adapter", load_tiny(folder.path() / name));
    CHECK_REFUSED(UnsupportedError, "PEFT adapter", model_type(folder.path() / name));
  }
  CHECK_REFUSED(UnsupportedError, "PEFT adapter", load_tiny(folder.path(), streaming));
  CHECK_REFUSED(UnsupportedError, "PEFT adapter", memory_needed<TinyGranite>(folder.path()));
  Linear<2, 2> layer;
  CHECK_REFUSED(UnsupportedError, "PEFT adapter", load_weights(layer, folder.path()));
  for (const char* name : {"model.safetensors", "config.json"}) {
    fs::remove(folder.path() / name);
    CHECK_REFUSED(UnsupportedError, "PEFT adapter", load_tiny(folder.path()));
  }
  CHECK_REFUSED(UnsupportedError, "PEFT adapter", model_type(folder.path()));

  const EditedGguf lora(family("qwen3") / "model.gguf", {{"general.type", "adapter"}});
  CHECK_REFUSED(UnsupportedError, "LoRA adapter", load_family(lora.file()));
  CHECK_REFUSED(UnsupportedError, "LoRA adapter", model_type(lora.file()));
}
