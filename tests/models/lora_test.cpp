// LoRA adapters against PEFT: beside a model, mixed in one batch, merged, and those that are refused.
#include <doctest/doctest.h>

#include <gatefold/io/safetensors_writer.hpp>
#include <gatefold/text.hpp>
#include <map>

#include "support/chat.hpp"
#include "support/families.hpp"
#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;
namespace fs = std::filesystem;

namespace {

constexpr std::array<Token, 6> ids{5, 17, 30, 8, 44, 9};

fs::path adapter(const std::string& name) { return fs::path(GATEFOLD_FIXTURES) / "adapters" / name; }

fs::path base_of(const std::string& name) {
  return GATEFOLD_FIXTURES /
         fs::path(detail::read_config(adapter(name) / "adapter_config.json").text("base_model_name_or_path", ""));
}

Session<AnyModel> ready(const AnyModel& model, const Lora& lora) {
  Session session{model, {.threads = 2, .lora = lora}};
  if (session.takes_source()) session.set_source(ids);
  return session;
}

double error_to_peft(const std::string& name, const AnyModel& model, const Lora& lora = {}) {
  const auto rows = ready(model, lora).forward_all(ids);
  return error_of(rows.slice(ids.size() - 1, 1), load_tensor<dynamic>(adapter(name) / "reference.safetensors", "last"));
}

/// An adapter of rank 1 for modules with those outputs and inputs.
struct RandomAdapter : ScratchFolder {
  RandomAdapter(const std::map<std::string, std::array<std::size_t, 2>>& modules, std::uint64_t seed) {
    std::vector<detail::TensorSpec> specs;
    std::size_t values = 0;
    for (const auto& [module, shape] : modules) {
      specs.push_back({module + ".lora_A.weight", detail::Element::f32, {1, shape[1]}});
      specs.push_back({module + ".lora_B.weight", detail::Element::f32, {shape[0], 1}});
      values += shape[0] + shape[1];
    }
    detail::SafetensorsWriter writer(path() / "adapter_model.safetensors", specs);
    writer.append(noise(values, seed, 0.2F));
    writer.commit();
    save_text(R"({"peft_type": "LORA", "r": 1, "lora_alpha": 1})", path() / "adapter_config.json");
  }
};

/// A LoRA of rank 1 for every matrix but the embedding's, by the names of the parameters.
Lora lora_for_all(AnyModel model, std::uint64_t seed) {
  std::map<std::string, std::array<std::size_t, 2>> modules;
  for (const detail::Parameter& own : model.ref().inventory().parameters) {
    if (own.matrix != nullptr && own.shape.size() == 2)
      modules[own.name.substr(0, own.name.rfind(".weight"))] = {own.shape[0], own.shape[1]};
  }
  model.info.config = "";
  return load_lora(model, RandomAdapter(modules, seed).path());
}

struct Stepping {
  static constexpr std::size_t input_width = 8;
  static constexpr std::size_t output_width = 8;
  static constexpr Traits<Stepping> traits{.step = true};

  Linear<8, 8> part;

  static constexpr void visit(auto& visitor) { visitor("part", &Stepping::part); }

  FixedRow<8> step(const FixedRow<8>& x, Step& step) const { return part.step(x, step); }
  void forward(Input<8> x, Output<8> y, Pass pass) const { forward_by_steps(*this, x, y, pass); }
};

struct EditedAdapter : ScratchFolder {
  EditedAdapter(const std::string& name, const std::string& patch) {
    fs::copy(adapter(name), path());
    detail::Json config = detail::read_json(path() / "adapter_config.json");
    config.merge_patch(detail::Json::parse(patch));
    save_text(config.dump(), path() / "adapter_config.json");
  }
};

}  // namespace

TEST_CASE("a LoRA gives PEFT's results, beside the model or merged into it and saved") {
  for (const std::string name :
       {"llama", "granitemoe", "mixtral", "gpt_oss", "deepseek_v3", "qwen3_next", "gpt2", "t5", "bert"}) {
    CAPTURE(name);
    const AnyModel model = open(base_of(name), as_f32());
    CHECK(error_to_peft(name, model, load_lora(model, adapter(name))) < 1e-4);
    CHECK(error_to_peft(name, model) > 5e-3);
    const LoadOptions merging{.weights = Format::f32, .merge_lora = adapter(name)};
    if (name == "gpt2") {
      CHECK_REFUSED(UnsupportedError, "the embedding has the same matrix", open(base_of(name), merging));
      continue;
    }
    const ScratchFolder saved;
    save(open(base_of(name), merging), saved.path());
    CHECK(error_to_peft(name, open(saved.path())) < 1e-4);
  }
}

TEST_CASE("a LoRA runs over quantised weights, a GGUF file and a packed one") {
  const ScratchFolder folder;
  save_packed(open(base_of("llama"), {.weights = Format::q8}), folder.path() / "packed");
  for (const fs::path& path : {folder.path() / "packed", gguf("llama.gguf")}) {
    const AnyModel model = open(path);
    // What is left is the rounding to 8 bits.
    CHECK(error_to_peft("llama", model, load_lora(model, adapter("llama"))) < error_to_peft("llama", model) / 5);
  }
  CHECK(error_to_peft("llama", open(gguf("llama.gguf"), {.merge_lora = adapter("llama")})) < 0.05);
  CHECK_REFUSED(UnsupportedError, "only into a folder",
                open(folder.path() / "packed", {.merge_lora = adapter("llama")}));
}

TEST_CASE("sequences with different LoRAs, or none, share a batch and keep their own bits") {
  for (const char* name :
       {"deepseek_v3", "gemma4_moe", "gpt_oss", "lfm2_moe", "nemotron_h_moe", "qwen3_next", "switch"}) {
    for (const Format format : {Format::f32, Format::bf16, Format::q4}) {
      INFO(name, " in ", name_of(format));
      const AnyModel model = open(family(name), {.weights = format});
      const std::array loras{lora_for_all(model, 1), Lora(), lora_for_all(model, 2)};
      std::array sessions{ready(model, loras[0]), ready(model, loras[1]), ready(model, loras[2])};
      const auto together = Batch(model, {.session = {.threads = 2}})
                                .forward({{sessions[0], ids}, {sessions[1], ids}, {sessions[2], ids}});
      for (std::size_t row = 0; row < loras.size(); ++row)
        CHECK(same_bits(together.slice(row, 1), ready(model, loras[row]).forward(ids)));
      CHECK(!same_bits(together.slice(0, 1), together.slice(2, 1)));
    }
  }
}

TEST_CASE("a LoRA applies in a user's step, to the rows of its own sequence") {
  Stepping layer;
  seed(layer, 1);
  const Lora stepping = load_lora(layer, RandomAdapter({{"part", {8, 8}}}, 1).path());
  const std::vector<float> x = noise(8, 2);
  Session adapted{layer, {.threads = 1, .lora = stepping}};
  Session plain{layer, {.threads = 1}};
  const auto together = Batch(layer, {.session = {.threads = 1}}).forward({{adapted, x}, {plain, x}});
  CHECK(same_bits(together.slice(0, 1), Session(layer.part, {.threads = 1, .lora = stepping}).forward(x)));
  CHECK(same_bits(together.slice(0, 1), adapted.forward(x)));
  CHECK(same_bits(together.slice(1, 1), plain.forward(x)));
  CHECK(!same_bits(together.slice(0, 1), together.slice(1, 1)));
}

TEST_CASE("an engine's requests share a prefix only under the same LoRA, also with an encoder or a capacity") {
  for (const std::string name : {"qwen3_moe", "switch"}) {
    const AnyModel model = open(family(name));
    const Lora lora = lora_for_all(model, 1);
    Engine engine{model, Tokenizer(tokenizer_file("byte_level")), {.session = {.threads = 2}, .prompt_rows = 4}};
    const std::vector<Token> prompt(40, 7);
    const GenerateOptions options{.max_tokens = 4, .end_tokens = std::vector<Token>(), .log_probabilities = 0};
    std::vector<PendingReply> pending;
    for (const Lora& own : {Lora(), lora, lora})
      pending.push_back(engine.submit({.tokens = prompt, .options = options, .lora = own}));
    for (std::size_t at = 0; at < pending.size(); ++at) {
      const Reply reply = pending[at].get();
      Session alone{model, {.lora = at == 0 ? Lora() : lora}};
      CHECK(reply.log_probabilities.at(3).chosen.log_probability ==
            generate(alone, prompt, options).log_probabilities.at(3).chosen.log_probability);
      CHECK(reply.reused_tokens == (at == 2 && name != "switch" ? 39 : 0));
    }
  }
}

TEST_CASE("a LoRA that cannot be applied is refused by name") {
  const AnyModel model = open(base_of("llama"));
  for (const std::string key :
       {R"("use_dora": true)", R"("peft_type": "IA3")", R"("bias": "all")", R"("lora_bias": true)",
        R"("modules_to_save": ["norm"])", R"("init_lora_weights": "pissa")", R"("a_new_variant": 3)",
        R"("alora_invocation_tokens": [1])", R"("layer_replication": [[0, 1]])"}) {
    const std::string name = key.substr(1, key.find('"', 1) - 1);
    CHECK_REFUSED(UnsupportedError, name.c_str(), load_lora(model, EditedAdapter("llama", "{" + key + "}").path()));
  }
  CHECK_REFUSED(MismatchError, "lora_A.weight", load_lora(model, EditedAdapter("llama", R"({"r": 4})").path()));
  CHECK_REFUSED(MismatchError, "which the model does not have", load_lora(model, adapter("t5")));
  CHECK_REFUSED(FileError, "adapter_config.json", load_lora(model, base_of("llama")));
  CHECK_REFUSED(UnsupportedError, "in another order", [] {
    const EditedCheckpoint tiled(
        family("qwen3_5"),
        R"({"gatefold_tiled_value_heads": true, "text_config": {"gatefold_tiled_value_heads": true}})");
    const ScratchFolder folder;
    save_text(R"({"peft_type": "LORA"})", folder.path() / "adapter_config.json");
    save_tensor(Tensor<float, 1, 1>(), folder.path() / "adapter_model.safetensors",
                "model.layers.0.linear_attn.in_proj_z.lora_A.weight");
    load_lora(open(tiled.path()), folder.path());
  }());

  CHECK_REFUSED(
      UnsupportedError, "the embedding has the same matrix",
      open(family("gemma3"), {.merge_lora = RandomAdapter({{"language_model.lm_head", {50, 32}}}, 1).path()}));
  const RandomAdapter predicting(
      {{"cls.predictions.decoder", {331, 24}}, {"bert.encoder.layer.0.attention.self.query", {24, 24}}}, 1);
  CHECK_NOTHROW(load_lora(open(family("bert_heads")), predicting.path()));  // that model has no head
  CHECK_REFUSED(UnsupportedError, "decoder.lora_A.weight cannot be applied",
                load_lora(load<MaskedBert>(family("bert_heads")), predicting.path()));

  auto changed = load<TinyLlama>(base_of("llama"));
  const Lora lora = load_lora(changed, adapter("llama"));
  CHECK_REFUSED(MismatchError, "for another model", Session(model, {.lora = lora}));
  const ScratchFolder folder;
  save_session(Session(changed, {.lora = lora}), folder.path() / "session");
  Session plain{changed};
  CHECK_REFUSED(MismatchError, "set_of_adapters", load_session(plain, folder.path() / "session"));
}

TEST_CASE("an adapter may bring the model's own embedding, but not one that training has changed") {
  const auto table = load_tensor<dynamic, dynamic>(base_of("gpt2") / "model.safetensors", "wte.weight");
  for (const float factor : {1.0F, 1.1F}) {
    const ScratchFolder folder;
    detail::SafetensorsWriter writer(
        folder.path() / "adapter_model.safetensors",
        {{"transformer.wte.weight", detail::Element::f32, {table.shape()[0], table.shape()[1]}},
         {"transformer.h.0.attn.c_proj.lora_A.weight", detail::Element::f32, {1, table.shape()[1]}},
         {"transformer.h.0.attn.c_proj.lora_B.weight", detail::Element::f32, {table.shape()[1], 1}}});
    std::vector<float> values(table.data(), table.data() + table.size());
    for (float& value : values) value *= factor;
    values.resize(values.size() + 2 * table.shape()[1]);
    writer.append(values);
    writer.commit();
    save_text(R"({"peft_type": "LORA", "r": 1})", folder.path() / "adapter_config.json");
    const auto beside = [&](Format format) { load_lora(open(base_of("gpt2"), {.weights = format}), folder.path()); };
    const auto merged = [&] { open(base_of("gpt2"), {.weights = Format::q4, .merge_lora = folder.path()}); };
    if (factor == 1) {
      for (const Format format : {Format::bf16, Format::q8, Format::q6, Format::q3}) CHECK_NOTHROW(beside(format));
      CHECK_NOTHROW(merged());
    } else {
      CHECK_REFUSED(UnsupportedError, "differs from the model's", beside(Format::q8));
      CHECK_REFUSED(UnsupportedError, "differs from the model's", merged());
    }
  }
}
