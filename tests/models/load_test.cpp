// Checkpoints against transformers, and what is refused.
#include <doctest/doctest.h>

#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

static_assert(Llama7B::parameters == 6'738'415'616 && Llama7B::active_parameters == Llama7B::parameters);
static_assert(Llama2_70B::parameters == 68'976'648'192);
static_assert(Mixtral8x7B::parameters == 46'702'792'704 && Mixtral8x7B::active_parameters == 12'879'925'248);
static_assert(SmolLM2_135M::parameters == 134'515'008);

using Block7B = std::remove_reference_t<decltype(Llama7B::layers[0])>;
using Attention7B = decltype(Block7B::attention);
using Ffn7B = decltype(Block7B::ffn);
static_assert(Attention7B::parameters - decltype(Attention7B::output)::parameters == 50'331'648);
static_assert(decltype(Attention7B::output)::parameters == 16'777'216);
static_assert(decltype(Ffn7B::gate)::parameters + decltype(Ffn7B::up)::parameters == 90'177'536);
static_assert(decltype(Ffn7B::down)::parameters == 45'088'768);

/// The promised agreement with transformers in f32, relative to the largest logit.
constexpr double promised = 1e-4;

template <class Model>
double error_against(const std::string& name, const Model& model, const SessionOptions& options = {}) {
  return error_of(Session(model, options).forward_all(reference_tokens(name)), reference_logits(name));
}

template <class E>
void check_config_refused(const std::string& name, const std::string& patch, const char* text) {
  INFO(patch);
  const EditedCheckpoint folder(name, patch);
  CHECK_REFUSED(E, text, load_tiny(folder.path()));
}

/// The router of the tiny checkpoints, as a user would write it.
struct OwnRouter {
  static constexpr std::size_t input_width = 40;
  static constexpr std::size_t experts = 5;
  static constexpr std::size_t top_k = 2;
  Tensor<float, 5, 40> weight;

  static constexpr void visit(auto& visitor) { visitor("weight", &OwnRouter::weight); }
  void route(Input<40> in, Routing& routing, Pass /*pass*/) const {
    routing.choose(matmul(in, transposed(weight)));
    routing.weights = softmax(routing.weights);
  }
};

struct BlindRouter {
  static constexpr std::size_t input_width = 40;
  static constexpr std::size_t experts = 5;
  static constexpr std::size_t top_k = 1;

  static void route(Input<40> /*in*/, Routing& routing, Pass /*pass*/) {
    routing.experts.fill(3U);
    routing.weights.fill(1.0F);
  }
};

}  // namespace

TEST_CASE("each tiny checkpoint gives transformers' logits on every path") {
  for (const char* name :
       {"llama", "llama_linear", "llama_tied", "mixtral", "mixtral_fused", "granitemoe", "granitemoe_fused"}) {
    INFO(std::string(name));
    const AnyModel stored = load_tiny(checkpoint(name));
    const AnyModel wide = load_tiny(checkpoint(name), as_f32());
    for (const std::string_view path : simd_paths()) {
      // Inputs of 8 significant bits can flip an expert, so these paths are checked on the dense models alone.
      const bool rounds = path == "avx512-bf16" || path.starts_with("amx");
      const double error = error_against(name, stored, {.simd = std::string(path)});
      if (!rounds || std::string_view(name).starts_with("llama")) CHECK(error < (rounds ? 0.03 : promised));
      CHECK(error_against(name, wide, {.simd = std::string(path)}) < promised);
    }
  }
}

TEST_CASE("loading as q8 equals converting afterwards, and stays near f32") {
  auto converted = load<TinyLlama>(checkpoint("llama"));
  convert(converted, Format::q8);
  const auto loaded = load<TinyLlama>(checkpoint("llama"), {.weights = Format::q8, .threads = 3});
  CHECK(same_bits(run(loaded, {5, 6, 7}), run(converted, {5, 6, 7})));
  // Paths round the inputs differently. That moves the largest error by a factor of two, and the mean one much less.
  const Doubles expected = doubles(reference_logits("llama"));
  for (const std::string_view path : simd_paths()) {
    const Doubles found = doubles(Session(loaded, {.simd = std::string(path)}).forward_all(reference_tokens("llama")));
    double wrong = 0;
    double whole = 0;
    for (std::size_t at = 0; at < expected.size(); ++at) {
      wrong += std::pow(found.at(at) - expected[at], 2);
      whole += std::pow(expected[at], 2);
    }
    const double error = std::sqrt(wrong / whole);
    INFO(path, " has the error ", error);
    CHECK(error > promised);
    CHECK(error < 0.1);  // steps of 1/127 in fifteen products, which sharp attention magnifies; q6 would have 0.16
  }
}

TEST_CASE("a swapped router gets the checkpoint's weights, or does without") {
  CHECK(error_against("granitemoe", load<WithRouter<TinyGranite, OwnRouter>>(checkpoint("granitemoe"), as_f32())) <
        promised);
  const auto blind = load<WithRouter<TinyGranite, BlindRouter>>(checkpoint("granitemoe"));
  RoutingTrace trace;
  run(blind, {1, 2}, {.observer = &trace});
  CHECK(doubles(trace.experts(1)) == Doubles{3, 3});
  const ScratchFolder folder;
  CHECK_REFUSED(UnsupportedError, "the user's own part layers.0.ffn.router", save(blind, folder.path()));

  struct Derived : TopKRouter<40, 5, 2> {};
  CHECK_REFUSED(UnsupportedError, "the user's own part", save(WithRouter<TinyGranite, Derived>(), folder.path()));
}

TEST_CASE("the wrong type names the first difference and the right alias") {
  const std::string alias =
      "gatefold::Mixtral<gatefold::DecoderShape{.vocabulary = 331, .width = 40, .layers = 2, .heads = {.query = 4, .kv "
      "= 2, "
      ".width = 10}, .hidden = 24, .experts = 5, .top_k = 2}>";
  CHECK(model_type(checkpoint("mixtral")) == alias);
  CHECK_REFUSED(MismatchError, ("using Model = " + alias).c_str(), load<TinyLlama>(checkpoint("mixtral")));
  CHECK_REFUSED(MismatchError, "embedding.width is 72 in the type, but 40", load<TinyLlama>(checkpoint("mixtral")));
  CHECK_REFUSED(MismatchError, "head is TiedHead in the type, but Linear", load<TinyGranite>(checkpoint("mixtral")));
  // These two change no tensor's shape.
  check_config_refused<MismatchError>("mixtral", R"({"num_experts_per_tok": 3})",
                                      "router.top_k is 2 in the type, but 3");
  check_config_refused<MismatchError>("mixtral",
                                      R"({"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 20})",
                                      "head_width is 10 in the type, but 20");

  const AnyModel any = load_tiny(checkpoint("llama"));
  CHECK(any.as<TinyLlama>() != nullptr);
  CHECK(any.as<TinyGranite>() == nullptr);
  CHECK(any.vocabulary() == 331);
}

TEST_CASE("a stored head that differs overrides tying, where the weights are at hand") {
  const EditedCheckpoint folder("llama_linear");
  CHECK(model_type(folder.path() / "config.json").ends_with(".hidden = 104}>"));
  std::filesystem::remove(folder.path() / "model.safetensors");
  CHECK(model_type(folder.path()).ends_with(".tied = true}>"));
}

TEST_CASE("a setting that is not implemented is refused by name") {
  for (const auto& [patch, text] : {
           std::pair{R"({"model_type": "mamba"})", "model_type is \"mamba\""},
           {R"({"rope_scaling": {"type": "dynamic", "factor": 2}})", "type is \"dynamic\""},
           {R"({"rope_parameters": {"rope_type": "longrope"}})", "rope_type is \"longrope\""},
           {R"({"rope_parameters": {"full_attention": {}}})", "full_attention"},
           {R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor is 0.5"},
           {R"({"hidden_act": "gelu"})", "hidden_act is \"gelu\""},
           {R"({"quantization_config": {"bits": 4}})", "quantization_config"},
           {R"({"sliding_window": 8})", "sliding_window is 8"},
           {R"({"layer_types": ["full_attention", "sliding_attention"]})", "layer_types"},
           {R"({"is_causal": false})", "is_causal"},
       }) {
    check_config_refused<UnsupportedError>("llama_tied", patch, text);
  }
}

TEST_CASE("a malformed config is refused by key") {
  for (const auto& [patch, text] : {
           std::pair{R"({"model_type": null})", "model_type is missing"},
           {R"({"hidden_size": "40"})", "hidden_size is \"40\""},
           {R"({"num_attention_heads": 0})", "num_attention_heads is 0"},
           {R"({"num_key_value_heads": 3})", "a divisor of the 4"},
           {R"({"vocab_size": 1e30})", "vocab_size"},
           {R"({"num_experts_per_tok": 6})", "at most 5"},
           {R"({"rope_theta": -1})", "rope_theta is -1"},
           {R"({"rope_scaling": {"type": "linear"}})", "factor is missing"},
           {R"({"logits_scaling": 0})", "logits_scaling is 0"},
           {R"({"eos_token_id": [1, "a"]})", "eos_token_id"},
       }) {
    check_config_refused<FileError>("granitemoe", patch, text);
  }
}

TEST_CASE("missing, cut and stand-in files and tensors are named") {
  check_config_refused<MismatchError>("granitemoe", R"({"tie_word_embeddings": false})", "lm_head.weight is missing");
  check_config_refused<MismatchError>("llama_tied", R"({"mlp_bias": true})", "mlp.gate_proj.bias is missing");
  check_config_refused<MismatchError>("llama", R"({"mlp_bias": false})",
                                      "no parameter takes the tensor model.layers.0.mlp");

  const EditedCheckpoint folder("llama_tied");
  const auto weights = folder.path() / "model.safetensors";
  CHECK_REFUSED(FileError, "No such file", load_tiny(folder.path() / "nowhere"));
  CHECK_REFUSED(FileError, "name the folder", load_tiny(weights));
  std::filesystem::resize_file(weights, std::filesystem::file_size(weights) - 1);
  CHECK_REFUSED(FileError, "cut short", load_tiny(folder.path()));
  folder.write("model.safetensors", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n");
  CHECK_REFUSED(FileError, "Git LFS pointer", load_tiny(folder.path()));
  folder.write("model.safetensors", "PK\x03\x04" + std::string(60, '\0'));
  CHECK_REFUSED(UnsupportedError, "torch.save", load_tiny(folder.path()));

  const EditedCheckpoint wider(
      "llama_linear", R"({"hidden_size": 32, "head_dim": 8, "num_key_value_heads": 1, "intermediate_size": 40})");
  using Untied = Llama<DecoderShape{.vocabulary = 331, .width = 32, .layers = 2, .heads = {4, 1, 8}, .hidden = 40}>;
  CHECK_REFUSED(MismatchError, "embed_tokens.weight: expected the shape (331, 32), found (331, 72)",
                load<Untied>(wider.path()));
}

TEST_CASE("a config as Windows editors save it gives the same model") {
  const EditedCheckpoint folder("granitemoe", R"({"hidden_size": 40.0})");
  folder.write("config.json", "\xEF\xBB\xBF" + detail::read_file(folder.path() / "config.json") + "\r\n");
  CHECK(error_against("granitemoe", load_tiny(folder.path(), as_f32())) < promised);
}

TEST_CASE("end tokens come from generation_config.json, or else from config.json") {
  const EditedCheckpoint folder("llama", R"({"eos_token_id": 9})");
  folder.write("generation_config.json", R"({"eos_token_id": [4, 5]})");
  CHECK(load_tiny(folder.path()).info.end_tokens == std::vector<Token>{4, 5});
  folder.write("generation_config.json", "{}");
  CHECK(load_tiny(folder.path()).info.end_tokens == std::vector<Token>{9});
}

TEST_CASE("loading reports progress and can be cancelled") {
  std::vector<std::size_t> reports;
  load<TinyMixtral>(checkpoint("mixtral"), {.progress = [&](std::size_t done, std::size_t total) {
                      reports.push_back(done);
                      CHECK(total == TinyMixtral::parameters);
                    }});
  CHECK(reports == std::vector<std::size_t>{0, TinyMixtral::parameters});
  std::stop_source source;
  const LoadOptions options{.progress = [&](std::size_t, std::size_t) { source.request_stop(); },
                            .stop = source.get_token()};
  CHECK_THROWS_AS(load<TinyMixtral>(checkpoint("mixtral"), options), Cancelled);
}

TEST_CASE("the memory asked beforehand is what the loaded model and its session take") {
  const SessionOptions session{.context = 128, .threads = 2};
  for (const Format format : {Format::f32, Format::q8}) {
    const Memory before = memory_needed<TinyTiedLlama>(checkpoint("llama_tied"), {.weights = format}, session);
    const Memory after = memory_needed(load<TinyTiedLlama>(checkpoint("llama_tied"), {.weights = format}), session);
    CHECK(before.total() == after.total());
    // Rows of 32 columns, padded to whole panels: 352 in the embedding, and in a layer 4 x 32, 2 x 64, and 32 of 40
    // columns.
    const std::size_t matrices =
        format == Format::f32 ? (352 + 2 * (256 + 40)) * 128 : (352 + 2 * 256) * 34 + 2 * 32 * 66;
    CHECK(before.weights == matrices + sizeof(float) * 5 * 32);
    CHECK(before.cache == 2 * 128 * (8 + 32) * 4);
  }
}
