// Release 0.1 of sessions and batches, and of <gatefold/io.hpp>, <gatefold/offload.hpp> and <gatefold/analysis.hpp>.
#include <gatefold/analysis.hpp>
#include <gatefold/offload.hpp>

#include "common.hpp"

using namespace released;

namespace {

constexpr gf::DecoderShape latent{.vocabulary = 10,
                                  .width = 8,
                                  .layers = 2,
                                  .heads = {.query = 2, .kv = 2, .width = 4},
                                  .hidden = 8,
                                  .experts = 4,
                                  .top_k = 2,
                                  .tied = false,
                                  .shared_hidden = 8,
                                  .dense_layers = gf::LayerSet{0},
                                  .dense_hidden = 16,
                                  .qk_norm = gf::QueryKeyNorm::none,
                                  .rotary_width = 2,
                                  .value_width = 4,
                                  .kv_rank = 4,
                                  .query_rank = 4};
constexpr gf::DecoderShape dense{.vocabulary = 10, .width = 8, .layers = 2, .heads = latent.heads, .hidden = 8};
constexpr gf::DecoderShape sparse{
    .vocabulary = 10, .width = 8, .layers = 2, .heads = latent.heads, .hidden = 8, .experts = 4, .top_k = 2};
constexpr gf::DecoderShape shared = [] {
  gf::DecoderShape shape = sparse;
  shape.shared_hidden = 8;
  return shape;
}();
constexpr gf::EncoderShape encoder{.vocabulary = 10,
                                   .width = 8,
                                   .layers = 1,
                                   .heads = sparse.heads,
                                   .hidden = 8,
                                   .positions = 16,
                                   .token_types = 2,
                                   .activation = gf::Activation::gelu};
constexpr gf::EncoderDecoderShape pair{.vocabulary = 10,
                                       .width = 8,
                                       .encoder_layers = 2,
                                       .decoder_layers = 2,
                                       .heads = sparse.heads,
                                       .hidden = 8,
                                       .buckets = 8,
                                       .activation = gf::Activation::relu,
                                       .gated = false,
                                       .tied = true,
                                       .separate_embeddings = false,
                                       .experts = 2,
                                       .dense_encoder_layers = {0},
                                       .dense_decoder_layers = {0}};
constexpr gf::EncoderDecoderShape dense_pair = [] {
  gf::EncoderDecoderShape shape = pair;
  shape.experts = 0;
  return shape;
}();

template <class... Models>
constexpr bool have_ten_tokens = std::ranges::count(std::array{Models::vocabulary...}, 10U) == sizeof...(Models);

static_assert(latent.dense_layers.contains(0) && gf::LayerSet::limit >= 256);
static_assert(have_ten_tokens<gf::Llama<dense>, gf::Mistral<dense>, gf::Mixtral<sparse>, gf::Qwen2<dense>,
                              gf::Qwen3<dense>, gf::Qwen2Moe<shared>, gf::Qwen3Moe<sparse>, gf::Olmoe<sparse>,
                              gf::DeepseekV3<latent>, gf::Glm4Moe<shared>, gf::GptOss<sparse>, gf::Bert<encoder>,
                              gf::Bert<encoder, gf::Pooler<8>>, gf::T5<dense_pair>, gf::SwitchTransformers<pair>>);
static_assert(gf::Granite1B_A400M::vocabulary == 49155 && gf::SmolLM2_135M::vocabulary == 49152 &&
              gf::Llama7B::vocabulary == 32000 && gf::Llama2_70B::vocabulary == 32000 &&
              gf::Mixtral8x7B::vocabulary == 32000 && gf::Qwen3_30B_A3B::vocabulary == 151936 &&
              gf::GptOss20B::vocabulary == 201088 && gf::MiniLM_L6::vocabulary == 30522 &&
              gf::T5Small::vocabulary == 32128 && gf::FlanT5Small::vocabulary == 32128);

struct AllOfTheNext : gf::Predictor {
  void plan(gf::Plan& /*plan*/) const override {}
  void on_tokens(std::span<const gf::Token> /*tokens*/, gf::Forecast forecast, gf::Pass /*pass*/) const override {
    forecast(0, std::vector<float>(5, 1));
  }
  void on_rows(std::size_t moe_layer, gf::View<const float, dynamic, dynamic> /*rows*/, gf::Forecast forecast,
               gf::Pass /*pass*/) const override {
    if (moe_layer == 0) forecast(1, std::vector<float>(5, 1));
  }
};

struct WithGranite : Workplace {
  Granite model = granite();
  Tokens text{1, 2, 3};
  gf::Session<Granite>::Rows logits = gf::run(model, text);
};

}  // namespace

TEST_CASE_FIXTURE(WithGranite, "0.1: sessions and batches") {
  const gf::SessionOptions options{.context = 8,
                                   .chunk = 2,
                                   .threads = 2,
                                   .executor = nullptr,
                                   .cache = gf::Format::f32,
                                   .top_k = 2,
                                   .masked_experts = {},
                                   .observer = nullptr,
                                   .simd = std::string(gf::simd_paths().front())};
  gf::Session session{model, options};
  const gf::ForwardOptions watched{
      .lengths = {}, .attention_mask = {}, .token_types = {}, .progress = progress, .stop = stop};
  CHECK(apart(session.forward_all(text, watched), logits) == 0);
  session.rewind(1);
  gf::Session twin = session.fork();
  std::array<float, 331> last{};
  twin.forward_into({3}, last);
  CHECK(apart(last, logits.slice(2, 1)) == 0);
  CHECK((session.position() == 2 && session.tokens().back() == 2 && session.context() == 8 && session.threads() == 2));
  CHECK((&session.model() == &model && session.simd() == options.simd && session.output_width() == 331));
  const gf::Memory memory = gf::memory_needed(model, options);
  CHECK((memory.total() == memory.weights + memory.cache + memory.scratch && session.context() != gf::endless));

  gf::save_session(session, folder / "session");
  gf::Batch batch{model, gf::BatchOptions{.session = options, .per_pass = 1, .group_alike = false}};
  gf::Session later = batch.session();
  gf::load_session(later, folder / "session");
  session.reset();
  const std::vector<gf::Batch<Granite>::Step> steps{{session, text}, {later, {3}}};
  CHECK(apart(batch.forward(steps, watched).slice(1, 1), last) == 0);
  CHECK(apart(batch.forward({{session, {4}}}), later.forward({4})) == 0);
  CHECK((&batch.model() == &model && reports > 0));
}

TEST_CASE_FIXTURE(WithGranite, "0.1: loading and saving") {
  const std::vector names{gf::TensorName{.parameter = "norm", .tensor = "last", .first_row = 0, .first_layer = 0}};
  gf::save(model, folder,
           gf::SaveOptions{.names = names, .without_experts = {}, .top_k = 2, .progress = progress, .stop = stop});
  const gf::LoadOptions options{.weights = gf::Format::f32,
                                .names = names,
                                .ignore = {"spare"},
                                .threads = 1,
                                .executor = nullptr,
                                .experts = gf::ExpertPlace(),
                                .progress = progress,
                                .stop = stop};
  const gf::AnyModel any = gf::load_any<Granite>(folder, options);
  CHECK(apart(gf::run(any, text), logits) == 0);
  CHECK(
      (any.generates() && any.vocabulary() == 331 && any.as<Granite>() != nullptr && gf::AnyModel(model).generates()));
  const gf::ModelInfo& info = any.info;
  CHECK((info.family == "granitemoe" && info.end_tokens == model.info.end_tokens && info.start_token == 0));
  CHECK((info.config.starts_with('{') && info.generation_config.starts_with('{')));
  CHECK(gf::model_type(folder).starts_with("gatefold::GraniteMoe<"));
  CHECK(gf::memory_needed<Granite>(folder, options, {.context = 8}).weights == gf::memory_needed(any).weights);

  gf::save_weights(model, folder / "weights", {.names = names});
  gf::load_weights(model, folder / "weights", options);
  gf::save_packed(model, folder / "packed", gf::PackOptions{.tokenizer = {}, .progress = progress, .stop = stop});
  CHECK(apart(gf::run(gf::load<Granite>(folder / "packed"), text), logits) == 0);
  gf::save_weights(any, folder / "any");
  CHECK(gf::list_parameters(any).size() == gf::list_parameters(model).size());
  CHECK(gf::get_parameter(any, "norm.weight") == gf::get_parameter(model, "norm.weight"));
  gf::save_tensor(logits.slice(1, 1), folder / "tensor", "row");
  CHECK(apart(gf::load_tensor<1, 331>(folder / "tensor", "row"), logits.slice(1, 1)) == 0);
  gf::save_tensor(logits, folder / "tensor", "logits");
  CHECK(apart(gf::load_tensor<dynamic, 331>(folder / "tensor", "logits"), logits) == 0);
}

TEST_CASE_FIXTURE(WithGranite, "0.1: streaming and traces") {
  gf::StreamOptions options{.memory = 40'000,
                            .predictor = gf::OwnGates{},
                            .policy = gf::EvictionPolicy::forecast,
                            .cache_folder = folder,
                            .readers = 1,
                            .direct = false,
                            .timeline = 10};
  options.predictor = nullptr;
  options.predictor = std::make_shared<AllOfTheNext>();
  options.policy = gf::EvictionPolicy::lru;
  const auto streamed =
      gf::load<Granite>(fixture("saved/granitemoe-1"), {.weights = gf::Format::f32, .experts = gf::streamed(options)});
  CHECK(apart(gf::run(streamed, text), logits) == 0);
  const gf::ExpertStream stream(streamed);
  const gf::StreamCounters counted = stream.counters();
  CHECK((counted.uses > 0 && counted.foreseen == counted.uses && counted.hits <= counted.uses));
  CHECK((counted.read_bytes > counted.wasted_bytes && counted.stalled_seconds >= 0));
  stream.save_timeline(folder / "timeline");
  CHECK((stream.file().parent_path() == folder && !stream.is_direct() && exists(folder / "timeline")));

  gf::record_trace(model, std::vector<Tokens>{text}, folder / "trace",
                   gf::TraceOptions{.states = 1, .session = {.context = 2}, .progress = progress, .stop = stop});
  const gf::MissRates rates = gf::replay_trace(folder / "trace", std::array{1.0}).at(0);
  CHECK((rates.experts == 10 && rates.lru == rates.belady && rates.forecast == rates.belady));
}

TEST_CASE("calibration") {
  const std::filesystem::path folder = fixture("checkpoints/granitemoe");
  const std::vector<Tokens> samples{{1, 2, 3, 4}, {5, 6, 7}};
  const gf::Calibration calibration = gf::calibrate(gf::open(folder), samples, gf::CalibrationOptions{});
  const gf::AnyModel model = gf::open(folder, {.weights = gf::Format::q4, .calibration = calibration});
  CHECK(apart(gf::run(model, samples[0]), gf::run(gf::open(folder, {.weights = gf::Format::q4}), samples[0])) > 0);
}

TEST_CASE_FIXTURE(WithGranite, "0.1: stability") {
  const auto ones = [](std::size_t, std::size_t, std::size_t, gf::View<float, dynamic, dynamic> noise) {
    noise.fill(1);
  };
  const gf::StabilityOptions options{.kept_tokens = 2, .session = {.context = 2}, .progress = progress, .stop = stop};
  for (const auto scale : {gf::NoiseScale::absolute, gf::NoiseScale::embedding_norm, gf::NoiseScale::layer_rms}) {
    const gf::NoiseOptions noise{.sigmas = {0}, .scale = scale, .samples = 2, .seed = 1, .from_layer = 1, .fill = ones};
    const gf::StabilityReport report = gf::measure_stability(model, text, noise, options);
    const gf::LayerStability& layer = report.layers.at(0);
    const gf::StabilityResult& result = layer.results.at(0);
    const gf::Estimate index = result.jaccard;
    CHECK((report.tokens == 3 && report.noise.has_value() && report.divergence.at(0).mean == 0));
    CHECK((layer.layer == 1 && layer.chance > 0 && layer.margin > 0 && layer.entropy > 0 && layer.load.size() == 5));
    CHECK((result.sigma == 0 && result.pooled == 1 && result.top1_flips == 0 && result.per_token.size() == 2));
    CHECK((index.mean == 1 && index.low == 1 && index.high == 1 && report.least_stable.empty()));
    const gf::RoutingGrid& grid = layer.grid;
    const gf::Jaccard same = gf::jaccard(grid, result.grid);
    CHECK((same.mean == 1 && same.pooled == 1 && same.both == 4 && same.either == 4 && same.per_token.size() == 2));
  }
  const gf::UnstableToken worst = gf::measure_stability(model, text, {.sigmas = {100}}).least_stable.at(0);
  CHECK((worst.position < 3 && worst.jaccard < 1));
  const gf::StabilityReport change = gf::compare_routing(model, model, text, options);
  const gf::TokenLabel label = [](std::size_t /*position*/) { return std::string("some token"); };
  for (const std::string& page :
       {gf::to_json(change, label), gf::to_token_csv(change, label), gf::to_html(change, label)})
    CHECK(page.find("some token") != std::string::npos);
  CHECK(gf::to_csv(change).starts_with("layer,sigma,jaccard"));
  CHECK(gf::kl_divergence(logits, logits) == 0);

  gf::UsageCounter counter;
  gf::run(model, text, {.observer = &counter});
  const gf::ExpertUsage busiest = counter.ranked(gf::Usefulness::load).at(0);
  CHECK((busiest.id.layer == 0 && busiest.load >= 2 && busiest.output > 0));
  CHECK(counter.least_useful(1, gf::Usefulness::output, 1).size() == 2);
}
