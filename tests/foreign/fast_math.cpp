// A program that is built with -ffast-math, as games and audio software are. It prints what went wrong.
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <gatefold/text.hpp>
#include <string>
#include <vector>

namespace gf = gatefold;

namespace {

using Moe = gf::MoE<gf::SigmoidRouter<32, 8, 2>, gf::SwiGLU<32, 32>>;
using Block = gf::PreNormBlock<gf::RMSNorm<32>, gf::Attention<32, gf::Heads{.query = 2, .kv = 1, .width = 16}>, Moe>;
using Model = gf::Decoder<gf::Embedding<50, 32>, gf::Repeat<2, Block>, gf::RMSNorm<32>>;

constexpr std::uint32_t nan_bits = 0x7fc00000;
constexpr std::uint32_t infinity_bits = 0x7f800000;
constexpr std::uint32_t minus_infinity_bits = 0xff800000;

int failures = 0;

void expect(bool holds, const std::string& what) {
  if (!holds) std::printf("%d: %s\n", ++failures, what.c_str());
}

/// This file's own code must not compute with such a value.
void set_bits(float& place, std::uint32_t bits) { std::memcpy(&place, &bits, sizeof bits); }

template <class Action>
bool is_refused(const Action& action) {
  try {
    action();
  } catch (const gf::InputError&) {
    return true;
  }
  return false;
}

Model seeded(gf::Format format) {
  Model model;
  gf::seed(model, 1, format);
  model.layers[0].attention.mask.window = 5;
  model.layers[1].ffn.router.groups = 4;
  model.layers[1].ffn.router.kept_groups = 1;
  return model;
}

void check_sampler() {
  for (const double temperature : {0.0, 1.0}) {
    gf::Sampler sampler({.temperature = temperature, .top_p = 0.9, .repetition_penalty = 2});
    std::vector<float> logits(40, 1);
    for (float& logit : std::span(logits).first(39)) set_bits(logit, minus_infinity_bits);
    expect(sampler.sample(logits, std::vector{3}, 0) == 39, "a forbidden token is drawn");
    for (const std::uint32_t bits : {nan_bits, infinity_bits}) {
      set_bits(logits[7], bits);
      expect(is_refused([&] { sampler.sample(logits, {}, 0); }), "a logit that is not finite is sampled");
    }
  }
}

void check_spoiled_weights() {
  for (const std::string name : {"embedding.weight", "layers.0.attention.key.weight", "layers.1.ffn.router.weight",
                                 "layers.1.ffn_norm.weight"}) {
    for (const gf::Format format : {gf::Format::f32, gf::Format::q8}) {
      Model model = seeded(format);
      auto values = gf::get_parameter(model, name);
      set_bits(values.data()[0], nan_bits);
      gf::set_parameter(model, name, values);
      gf::Session session{model, {.context = 9, .threads = 1}};
      expect(is_refused([&] { gf::generate(session, {0, 1, 2}); }), "a NaN in " + name + " goes unnoticed");
      if (name.find("key") != std::string::npos)
        expect(is_refused([&] { gf::set_parameter(model, name, values, gf::Format::q8); }), "a NaN is rounded to q8");
    }
  }
}

void check_chunks() {
  std::vector<gf::Token> tokens(150);
  for (std::size_t at = 0; at < tokens.size(); ++at) tokens[at] = static_cast<gf::Token>(at * at % 50);
  for (const gf::Format format : {gf::Format::q4, gf::Format::q8, gf::Format::f32}) {
    const Model model = seeded(format);
    const auto whole = gf::run(model, tokens);
    expect(!is_refused([&] { gf::Sampler().sample({whole.data(), whole.size()}, {}, 0); }), "a mask gives NaN");
    for (const std::size_t chunk : {1U, 7U}) {
      const auto parts = gf::run(model, tokens, {.chunk = chunk});
      expect(std::memcmp(parts.data(), whole.data(), whole.size() * sizeof(float)) == 0,
             "the bits of " + std::string(gf::name_of(format)) + " depend on the chunks");
    }
  }
}

void check_steps() {
  gf::Stack<gf::GRU<6, 12>, gf::RMSNorm<12>, gf::MoE<gf::TopKRouter<12, 5, 2>, gf::SwiGLU<12, 8>>> network;
  gf::seed(network, 1);
  std::vector<float> rows(300);
  for (std::size_t at = 0; at < rows.size(); ++at) rows[at] = static_cast<float>(at * at % 17) - 8;
  gf::Observer idle;  // which keeps a session from fixed-size code
  const auto expected = gf::run(network, rows, {.observer = &idle});
  std::vector<float> found(expected.size());
  gf::Session session{network, {.threads = 1}};
  session.forward_into(rows, found);
  expect(session.uses_steps() && std::memcmp(found.data(), expected.data(), found.size() * sizeof(float)) == 0,
         "fixed-size code gives other bits");
}

}  // namespace

int main() {
  check_steps();
  check_sampler();
  check_spoiled_weights();
  check_chunks();
  return failures;
}
