// Times Qwen3.5's, Granite 4's and LFM2's mixer in 8 bits, at the start of a sequence and after 32,768 tokens.
#include <algorithm>
#include <chrono>
#include <gatefold/gatefold.hpp>
#include <iostream>
#include <vector>

namespace gf = gatefold;

namespace {

constexpr std::size_t width = 2048;
constexpr std::size_t chunk = 512;
constexpr std::size_t depth = 32768;

/// The microseconds that a token takes in calls of so many. The sequence gets longer.
double time_of(auto& session, std::size_t tokens) {
  const std::vector<gf::Token> ids(tokens, 1);
  const std::size_t calls = tokens == 1 ? 16 : 1;
  const auto start = std::chrono::steady_clock::now();
  for (std::size_t call = 0; call < calls; ++call) session.forward(ids);
  const std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
  return took.count() / static_cast<double>(calls * tokens);
}

template <class Mixer>
void measure(const char* name) {
  gf::Decoder<gf::Embedding<2, width>, Mixer, gf::RMSNorm<width>> model;
  gf::seed(model, 1);
  gf::convert(model, gf::Format::q8);
  gf::Session early{model, {.context = 2 * depth, .chunk = chunk}};
  gf::Session late{model, {.context = 2 * depth, .chunk = chunk}};
  late.forward(std::vector<gf::Token>(depth, 1));
  std::cout << name;
  for (const std::size_t tokens : {chunk, std::size_t{1}}) {
    double best[2] = {1e30, 1e30};
    for (int round = 0; round < 10; ++round) {
      early.reset();
      best[0] = std::min(best[0], time_of(early, tokens));
      best[1] = std::min(best[1], time_of(late, tokens));
    }
    std::cout << (tokens == 1 ? "; decoding " : ": prefill ") << best[0] << " and " << best[1] << " us a token";
  }
  const auto bytes = [&](std::size_t context) { return gf::memory_needed(model, {.context = context}).cache; };
  std::cout << "; state " << bytes(chunk) << " and " << bytes(depth) << " bytes\n";
}

}  // namespace

int main() {
  std::cout << "At the start, and after " << depth << " tokens:\n";
  measure<gf::GatedDeltaNet<width, gf::MixerHeads{16, 32, 128, 128}>>("GatedDeltaNet");
  measure<gf::Mamba2<width, gf::MixerHeads{1, 64, 128, 64}>>("Mamba2");
  measure<gf::GatedShortConv<width>>("GatedShortConv");
  return 0;
}
