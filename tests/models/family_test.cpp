// Each family against transformers: from its folder, from GGUF, saved and packed.
#include <doctest/doctest.h>

#include <gatefold/io/tensor_files.hpp>
#include <map>
#include <set>

#include "support/families.hpp"
#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;
namespace fs = std::filesystem;

namespace {

// transformers' counts, less the optional biases and sinks. A T5 has the relative biases in each layer.
static_assert(Qwen3_30B_A3B::parameters == 30'532'122'624);
static_assert(GptOss20B::parameters == 20'914'757'184 - 24UL * (4096 + 2 * 512 + 2880 + 64 + 32 + 32 * 3 * 2880));
static_assert(T5Small::parameters == 60'506'624 + 2 * 5 * 32 * 8);

/// The promised agreement with transformers in f32, relative to the largest result.
constexpr double agreed = 1e-4;

template <class Body>
void for_each_family(const Body& body) {
  std::size_t count = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(family(""))) {
    const Reference reference{entry.path().filename().string()};
    INFO(reference.name);
    body(reference);
    ++count;
  }
  CHECK(count == 44);
}

Tensor<float, dynamic, dynamic> results_of(const AnyModel& model, const Reference& reference,
                                           const SessionOptions& options = {}) {
  Session session(model, options);
  if (session.takes_source()) session.set_source(reference.list("source"));
  return session.forward_all(reference.list("ids"));
}

template <class E>
void check_refused(const std::string& name, const std::string& patch, const char* text) {
  INFO(name, " with ", patch);
  const EditedCheckpoint folder(family(name), patch);
  CHECK_REFUSED(E, text, load_family(folder.path(), {}, family(name)));
}

}  // namespace

TEST_CASE("each family gives transformers' results, on every path and in any chunks") {
  for_each_family([](const Reference& reference) {
    const AnyModel model = load_family(family(reference.name));
    for (const std::string_view path : simd_paths()) {
      CHECK(error_of(results_of(model, reference, {.simd = std::string(path)}), reference.rows("out")) < agreed);
    }
    CHECK(same_bits(results_of(model, reference, {.chunk = 5, .threads = 3}),
                    results_of(model, reference, {.threads = 1})));
  });
}

TEST_CASE("each family decodes token by token as it does at once, in 8 bits and with each kind of cache") {
  for_each_family([](const Reference& reference) {
    const AnyModel model = load_family(family(reference.name), {.weights = Format::q8});
    if (!model.generates() || model.info.family == "switch_transformers") return;  // a capacity counts by call
    for (const Format cache : {Format::f32, Format::f16, Format::q8}) {
      Session session(model, {.threads = 2, .cache = cache});
      if (session.takes_source()) session.set_source(reference.list("source"));
      const auto whole = session.forward_all(reference.list("ids"));
      session.rewind(10);
      for (std::size_t row = 62; row < 72; ++row) {
        CHECK(same_bits(session.forward({reference.list("ids")[row]}), whole.slice(row, 1)));
      }
    }
  });
}

TEST_CASE("each family stays near transformers with a cache of 16 or 8 bits") {
  for_each_family([](const Reference& reference) {
    const AnyModel model = load_family(family(reference.name));
    const auto expected = reference.rows("out");
    // They keep 11 and 7 bits, and sharp attention costs some. Rounding flips an expert here and there, so the median
    // row is judged.
    for (const auto& [cache, allowed] : {std::pair{Format::f16, 0.005}, {Format::q8, 0.08}}) {
      const auto found = results_of(model, reference, {.cache = cache});
      Doubles errors(72);
      for (std::size_t row = 0; row < 72; ++row) errors[row] = error_of(found.slice(row, 1), expected.slice(row, 1));
      std::ranges::sort(errors);
      CHECK(errors[36] < allowed);
    }
  });
}

TEST_CASE("padding is hidden as transformers' attention_mask hides it") {
  for_each_family([](const Reference& reference) {
    const AnyModel model = load_family(family(reference.name));
    const auto mask = reference.list<std::uint8_t>("mask");
    std::vector<Token> ids = reference.list("ids");
    const std::vector<Token> types = model.info.family != "bert" ? std::vector<Token>() : reference.list("types");
    Session session(model, {.chunk = 32});
    ForwardOptions options{.attention_mask = mask, .token_types = types};
    if (session.takes_source()) {
      const std::vector<Token> source = reference.list("source");
      session.set_source(source, {.attention_mask = std::span(mask).first(source.size())});
      ids.resize(9);
      options = {};
    }
    CHECK(error_of(session.forward_all(ids, options), reference.rows("padded")) < agreed);
  });
}

TEST_CASE("each family loads from the GGUF file that llama.cpp's converter wrote") {
  std::size_t files = 0;
  for_each_family([&](const Reference& reference) {
    const fs::path file = family(reference.name) / "model.gguf";
    if (!fs::exists(file)) return;
    const bool as_bert = reference.name == "xlm_roberta";
    const AnyModel model = as_bert ? open(file, as_f32()) : load_family(file, as_f32(), family(reference.name));
    CHECK(error_of(results_of(model, reference), reference.rows("gguf")) < agreed);
    if (reference.name != "mistral" && !as_bert) CHECK(model_type(file) == model_type(family(reference.name)));
    ++files;
  });
  CHECK(files == 26);
}

TEST_CASE("each family saves under the checkpoint's own names, and packs") {
  for_each_family([](const Reference& reference) {
    const AnyModel model = load_family(family(reference.name));
    const ScratchFolder folder;
    save(model, folder.path());
    save_packed(model, folder.path() / "packed");
    for (const fs::path& path : {folder.path(), folder.path() / "packed"}) {
      const AnyModel again = load_family(path);
      // Mamba's steps stay in bf16 here, but are saved in one f32 tensor with its other projections.
      const bool widened =
          path == folder.path() && (model.info.family == "nemotron_h" || model.info.family == "granitemoehybrid");
      const auto results = results_of(again, reference);
      CHECK((widened ? error_of(results, results_of(model, reference)) < f32_error
                     : same_bits(results, results_of(model, reference))));
      CHECK(again.info.family == model.info.family);
      CHECK(again.info.start_token == model.info.start_token);
      CHECK(model_type(path) == model_type(family(reference.name)));
    }
    const std::set<std::string> other_layouts{
        "bert_heads",        "gemma3",  "gemma4",     "gpt2", "qwen3_5", "modernbert",
        "modernbert_biased", "roberta", "xlm_roberta"};
    if (reference.name.ends_with("_fused") || reference.name.ends_with("_mxfp4") ||
        other_layouts.contains(reference.name))
      return;
    const detail::TensorFiles original(family(reference.name));
    const detail::TensorFiles saved(folder.path());
    for (const auto& [name, tensor] : saved.tensors()) {
      REQUIRE_MESSAGE(original.find(name) != nullptr, name);
      CHECK(original.find(name)->shape == tensor.shape);
    }
  });
}

TEST_CASE("MXFP4 experts stay in that format, with the same values from safetensors and from GGUF") {
  using Model = GptOss<DecoderShape{
      .vocabulary = 50, .width = 32, .layers = 2, .heads = {4, 2, 16}, .hidden = 64, .experts = 3, .top_k = 2}>;
  const auto wide = load<Model>(family("gpt_oss_mxfp4"), as_f32());
  for (const fs::path& path : {family("gpt_oss_mxfp4"), family("gpt_oss_mxfp4") / "model.gguf"}) {
    const auto model = load<Model>(path);
    for (const ParameterInfo& parameter : list_parameters(model)) {
      if (parameter.name.find("experts") == std::string::npos || parameter.shape.size() != 2) continue;
      CHECK(parameter.format == Format::mxfp4);
      CHECK(get_parameter(model, parameter.name) == get_parameter(wide, parameter.name));
    }
  }
}

TEST_CASE("BERT's pooler and its head for masked tokens load on request") {
  const Reference reference{"bert_heads"};
  const std::vector<Token> ids = reference.list("ids");
  const auto pooled = load<Bert<bert_shape, Pooler<24>>>(family("bert_heads"), as_f32());
  CHECK(error_of(run(pooled, ids).slice(0, 1), reference.rows("pooled")) < agreed);
  const auto masked = load<MaskedBert>(family("bert_heads"), as_f32());
  CHECK(error_of(run(masked, std::span(ids).first(9)), reference.rows("predicted")) < agreed);

  const EditedCheckpoint untied(family("bert_heads"), R"({"tie_word_embeddings": false})");
  CHECK_REFUSED(MismatchError, "head.tied is 1", load<MaskedBert>(untied.path()));
}

TEST_CASE("the heads for masked tokens of RoBERTa and ModernBERT load on request") {
  const auto check = [](const auto& model, const Reference& reference) {
    const std::vector<Token> ids = reference.list("ids");
    CHECK(error_of(run(model, std::span(ids).first(9)), reference.rows("predicted")) < agreed);
  };
  constexpr EncoderShape open_sizes{dynamic, dynamic, dynamic, {dynamic, dynamic, dynamic}, dynamic, dynamic, dynamic};
  using Head = MaskedLMHead<dynamic, dynamic>;
  check(load<Roberta<open_sizes, Head>>(family("roberta"), as_f32()), {"roberta"});
  for (const char* name : {"modernbert", "modernbert_biased"})
    check(load<ModernBert<open_sizes, Head>>(family(name), as_f32()), {name});
}

TEST_CASE("an observer gets transformers' attention weights in all three roles") {
  struct Maps : Observer {
    std::map<AttentionRole, Doubles> found;
    bool wants_attention(std::size_t layer) override { return layer == 1 || layer == 3; }  // 3 is the decoder's first
    void on_attention(std::size_t /*layer*/, const AttentionWeights& attention) override {
      CHECK(found.emplace(attention.role, doubles(attention.weights)).second);
    }
  } maps;
  const Reference reference{"t5"};
  const AnyModel model = load_family(family("t5"));
  CHECK(same_bits(results_of(model, reference, {.observer = &maps}), results_of(model, reference)));
  for (const auto& [role, name] : {std::pair{AttentionRole::bidirectional, "bidirectional"},
                                   {AttentionRole::causal, "causal"},
                                   {AttentionRole::cross, "cross"}}) {
    CHECK(error_of(maps.found[role], load_tensor<dynamic, dynamic, dynamic>(reference.file(), name)) < agreed);
  }
}

TEST_CASE("a family's setting that is not implemented, or makes no sense, is refused by name") {
  check_refused<UnsupportedError>("bert", R"({"position_embedding_type": "relative_key"})", "position_embedding_type");
  check_refused<UnsupportedError>("bert", R"({"is_decoder": true})", "is_decoder");
  check_refused<UnsupportedError>("bert", R"({"hidden_act": "mish"})", "hidden_act is \"mish\"");
  check_refused<UnsupportedError>("flan_t5", R"({"feed_forward_proj": "gated-mish"})", "feed_forward_proj");
  check_refused<UnsupportedError>("switch", R"({"router_dtype": "bfloat16"})", "router_dtype");
  check_refused<UnsupportedError>("deepseek_v3", R"({"quantization_config": {"quant_method": "awq"}})", "awq");
  check_refused<UnsupportedError>("deepseek_v3", R"({"scoring_func": "softmax"})", "scoring_func");
  check_refused<UnsupportedError>("qwen3", R"({"layer_types": ["linear_attention", "full_attention"]})", "layer_types");
  check_refused<UnsupportedError>("qwen3_moe", R"({"layer_types": ["full_attention", "full_attention"]})", "one kind");
  check_refused<UnsupportedError>("glm4_moe_plain", R"({"partial_rotary_factor": 0.4})", "whole pairs");
  check_refused<FileError>("deepseek_v3", R"({"n_group": 5})", "a divisor of the 12 experts");
  check_refused<FileError>("deepseek_v3", R"({"topk_group": 5})", "at most 4");
  check_refused<FileError>("qwen2", R"({"rope_scaling": {"beta_fast": 0.5}})", "at least beta_slow");
  check_refused<FileError>("qwen2", R"({"num_hidden_layers": 2000000000})", "from 1 to 1024");
  check_refused<FileError>("t5", R"({"relative_attention_max_distance": 3})", "from 7 to");
  check_refused<MismatchError>("glm4_moe", R"({"use_qk_norm": false})", "key_norm is RMSNorm in the type, but absent");
  check_refused<MismatchError>("qwen2_moe_fused", R"({"mlp_only_layers": []})",
                               ".dense_layers = {0, 2, 4}, .dense_hidden = 20}");
}

TEST_CASE("a config that transformers 5 wrote for Flan-T5 gives the untied type without the weights") {
  const EditedCheckpoint folder(family("flan_t5"), R"({"tie_word_embeddings": true, "scale_decoder_outputs": false})");
  CHECK(error_of(results_of(load_family(folder.path()), {"flan_t5"}), Reference{"flan_t5"}.rows("out")) < agreed);
  fs::remove(folder.path() / "model.safetensors");
  CHECK(model_type(folder.path()) == model_type(family("flan_t5")));
}

TEST_CASE("relative biases that differ among layers cannot be saved as T5's") {
  auto model = load<T5<EncoderDecoderShape{.vocabulary = 331,
                                           .width = 24,
                                           .encoder_layers = 3,
                                           .decoder_layers = 2,
                                           .heads = {3, 3, 10},
                                           .hidden = 20,
                                           .buckets = 12,
                                           .tied = true}>>(family("t5"));
  const ScratchFolder folder;
  model.decoder.layers[1].attention.scale = 2;
  CHECK_REFUSED(UnsupportedError, "decoder.layers.1.attention.scale cannot be 2", save(model, folder.path()));
  model.decoder.layers[1].attention.scale = 1;
  set_parameter(model, "encoder.layers.1.attention.positions.weight", Tensor<float, 12, 3>());
  CHECK_REFUSED(UnsupportedError, "differ, but are both encoder.block.0", save(model, folder.path()));
  CHECK(fs::is_empty(folder.path()));
}
