// A stored file for each version of each format.
#include <fstream>
#include <gatefold/offload.hpp>
#include <gatefold/text.hpp>
#include <iterator>

#include "common.hpp"

using namespace released;

namespace {

/// What transformers gives for the checkpoint that all these files come from.
struct Transformers {
  std::filesystem::path file = fixture("checkpoints/granitemoe/reference.safetensors");
  gf::Tensor<float, dynamic> stored_ids = gf::load_tensor<dynamic>(file, "ids");
  gf::Tensor<gf::Token, dynamic> ids = xt::cast<gf::Token>(stored_ids);
  gf::Tensor<float, dynamic, 331> logits = gf::load_tensor<dynamic, 331>(file, "logits");
  double largest = apart(logits, std::vector<float>(logits.size()));
};

}  // namespace

TEST_CASE_FIXTURE(Transformers, "version 1 of saved weights") {
  CHECK(apart(gf::run(granite(), ids), logits) < 1e-4 * largest);
}

TEST_CASE("version 1 of a packed model, in our formats and in GGUF's") {
  std::ifstream file(fixture("packed/granitemoe-q4-1.packed"), std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  const auto rounded = gf::load<Granite>(std::as_bytes(std::span(bytes)));
  const Granite exact = granite();
  for (const gf::ParameterInfo& parameter : gf::list_parameters(exact)) {
    if (!parameter.format) continue;
    const auto values = gf::get_parameter(exact, parameter.name);
    // One of the 8 levels on each side of zero.
    CHECK(apart(gf::get_parameter(rounded, parameter.name), values) <=
          apart(values, std::vector<float>(values.size())) / 8);
  }
  CHECK(rounded.logit_divisor == exact.logit_divisor);
  CHECK_THROWS_AS(gf::Tokenizer(std::as_bytes(std::span(bytes))), gf::FileError);  // it has none

  using Mixed = gf::Llama<gf::DecoderShape{.vocabulary = 331,
                                           .width = 512,
                                           .layers = 2,
                                           .heads = {.query = 2, .kv = 1, .width = 16},
                                           .hidden = 32,
                                           .tied = true}>;
  CHECK(apart(gf::run(gf::load<Mixed>(fixture("packed/mixed-1.packed")), {1, 2, 3}),
              gf::run(gf::load<Mixed>(fixture("gguf/mixed.gguf")), {1, 2, 3})) == 0);
}

TEST_CASE("version 1 of a packed model's tokenizer and chat template") {
  const std::filesystem::path file = fixture("packed/chat-1.packed");
  CHECK(gf::Tokenizer(file).encode("Hello, 今天") ==
        gf::Tokenizer(fixture("tokenizers/byte_level")).encode("Hello, 今天"));
  CHECK(gf::ChatTemplate(file).render(std::vector<gf::Message>{{.role = "user", .content = "Hi"}}) == "Hi</s>");
}

TEST_CASE_FIXTURE(Transformers, "version 1 of a saved session") {
  const Granite model = granite();
  gf::Session session{model, {.cache = gf::Format::f16}};
  gf::load_session(session, fixture("sessions/granitemoe-1.safetensors"));
  CHECK(std::ranges::equal(session.tokens(), Tokens{1, 2, 3}));
  CHECK(apart(session.forward({4}), gf::run(model, {1, 2, 3, 4}).slice(3, 1)) < 5e-3 * largest);  // f16 has 11 bits
}

TEST_CASE_FIXTURE(Transformers, "version 2 of a packed model") {
  const std::filesystem::path packed = fixture("packed/granitemoe-2.packed");
  CHECK(apart(gf::run(gf::load<Granite>(packed, {.weights = gf::Format::f32}), ids), logits) < 1e-4 * largest);
  CHECK(gf::Tokenizer(packed).encode("Hello, 今天") ==
        gf::Tokenizer(fixture("tokenizers/byte_level")).encode("Hello, 今天"));
}

TEST_CASE_FIXTURE(Transformers, "versions 1 and 2 of a trace and of a predictor") {
  std::filesystem::path trace = fixture("offload/trace-1.safetensors");
  std::filesystem::path predictor = fixture("offload/linear-1.safetensors");
  SUBCASE("version 1") {}
  SUBCASE("version 2") {
    trace = fixture("offload/trace-2.safetensors");
    predictor = fixture("offload/linear-2.safetensors");
  }
  const gf::MissRates all_held = gf::replay_trace(trace, std::array{1.0}).at(0);
  const auto tokens = static_cast<double>(gf::load_tensor<dynamic, 2, 5>(trace, "scores").shape()[0]);
  CHECK(all_held.lru == doctest::Approx(10 / (tokens * 2 * 2)));  // each expert misses once

  const Workplace place;
  const gf::StreamOptions options{.memory = 40'000, .predictor = predictor, .cache_folder = place.folder};
  const auto model =
      gf::load<Granite>(fixture("saved/granitemoe-1"), {.weights = gf::Format::f32, .experts = gf::streamed(options)});
  CHECK(apart(gf::run(model, ids, {.chunk = 1}), logits) < 1e-4 * largest);
  CHECK(gf::ExpertStream(model).counters().foreseen > ids.size());  // over half of the second layer's uses
}

TEST_CASE_FIXTURE(Workplace, "text files, and the files of a checkpoint") {
  gf::save_text("今天\n", folder / "note");
  CHECK(gf::load_text(folder / "note") == "今天\n");
  const std::filesystem::path saved = fixture("saved/granitemoe-1");
  CHECK(std::ranges::count(gf::checkpoint_files(saved), saved / "model.safetensors") == 1);
}
