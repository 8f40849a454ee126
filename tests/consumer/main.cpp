// A user's program: it must give transformers' logits on every SIMD path that it has. It prints their names.
#ifdef _WIN32
#include <windows.h>  // its macros and declarations must not disturb ours
#endif

#ifdef WITH_TEXT
#include <gatefold/text.hpp>
#else
#include <gatefold/io.hpp>
#endif
#ifdef WITH_GENERATED_TYPE
#include "model_type.hpp"
#endif

#include <cmath>
#include <cstdio>
#include <stdexcept>

namespace gf = gatefold;

using Attn = gf::Attention<40, gf::Heads{.query = 4, .kv = 2, .width = 10}>;
using Moe = gf::MoE<gf::TopKRouter<40, 5, 2>, gf::SwiGLU<40, 24>>;
using Block = gf::PreNormBlock<gf::RMSNorm<40>, Attn, Moe>;
using Model = gf::Decoder<gf::Embedding<331, 40>, gf::Repeat<2, Block>, gf::RMSNorm<40>>;

#ifdef WITH_GENERATED_TYPE
static_assert(std::same_as<Generated, Model>);
#endif

namespace {

using Logits = gf::Tensor<float, gf::dynamic, 331>;

/// The root of the mean squared difference, relative to the largest logit; and the largest difference likewise.
std::pair<double, double> errors(const Logits& found, const Logits& expected) {
  double largest = 0;
  double worst = 0;
  double squares = 0;
  for (std::size_t at = 0; at < expected.size(); ++at) {
    const double difference = std::abs(found.data()[at] - expected.data()[at]);
    largest = std::fmax(largest, std::abs(expected.data()[at]));
    worst = std::fmax(worst, difference);
    squares += difference * difference;
  }
  return {std::sqrt(squares / static_cast<double>(expected.size())) / largest, worst / largest};
}

void require(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error(what);
}

/// Conan's xtensor defines XTENSOR_USE_XSIMD, and then assigns through other code than in the test suite.
void check_assignments() {
  gf::Tensor<float, gf::dynamic, 20> rows(2);
  xt::reshape_view(rows, {4, 10}) = gf::Tensor<float, 4, 1>{{1}, {3}, {2}, {2}} + gf::Tensor<float, 10>();
  rows /= xt::sum(rows, {1}, xt::keep_dims);
  require(rows(0, 19) == 3.0F / 40 && rows(1, 19) == 2.0F / 40, "an expression gives wrong values");
}

}  // namespace

// Built as a plugin, this is all that the file exports.
#ifdef __ELF__
#pragma GCC visibility push(default)
#endif
extern "C" int run_consumer(int argc, char** argv);
#ifdef __ELF__
#pragma GCC visibility pop
#endif

int run_consumer(int argc, char** argv) try {
  require(argc == 2, "expected the folder of the fixtures");
  check_assignments();
  const std::filesystem::path fixtures = argv[1];
  const std::filesystem::path checkpoint = fixtures / "checkpoints" / "granitemoe";
  const Logits expected = gf::load_tensor<gf::dynamic, 331>(checkpoint / "reference.safetensors", "logits");
  std::vector<gf::Token> ids;
  for (const float id : gf::load_tensor<gf::dynamic>(checkpoint / "reference.safetensors", "ids")) {
    ids.push_back(static_cast<gf::Token>(id));
  }

  const auto exact = gf::load<Model>(checkpoint, {.weights = gf::Format::f32});
  const auto rounded = gf::load<Model>(checkpoint, {.weights = gf::Format::q8});
  for (const std::string_view view : gf::simd_paths()) {
    const gf::SessionOptions options{.threads = 2, .simd = std::string(view)};
    const auto [mean, worst] = errors(gf::Session(exact, options).forward_all(ids), expected);
    require(mean < 1e-4 && worst < 1e-4, options.simd + ": the f32 logits differ");
    // Rounding flips an expert here and there, so only the mean is near. Unrelated logits are 0.3 apart.
    require(errors(gf::Session(rounded, options).forward_all(ids), expected).first < 0.05,
            options.simd + ": the q8 logits differ");
    std::printf("%s ", options.simd.c_str());
  }

#ifdef WITH_TEXT
  const gf::Tokenizer tokenizer(fixtures / "tokenizers" / "byte_level");
  const std::string prompt = "The fox's 12 \xE4\xBB\x8A";
  require(tokenizer.decode(tokenizer.encode(prompt)) == prompt, "the tokenizer changes the text");
  gf::Session session{exact, {.threads = 2}};
  const gf::GenerateOptions three{.max_tokens = 3, .end_tokens = std::vector<gf::Token>()};
  require(gf::generate(session, tokenizer, prompt, three).tokens.size() == 3, "generation stops early");
#endif
  std::puts("ok");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "consumer: %s\n", error.what());
  return 1;
}

int main(int argc, char** argv) { return run_consumer(argc, argv); }
