// Times `Sampler` on 262,144 logits, for flat and peaked distributions.
#include <algorithm>
#include <chrono>
#include <gatefold/text.hpp>
#include <iomanip>
#include <iostream>
#include <random>
#include <vector>

namespace gf = gatefold;

namespace {

struct Distribution {
  const char* name;
  float deviation;
  float lead = 0;         ///< of the first of 20 tokens that stand out
  bool filtered = false;  ///< whether nine tokens in ten are forbidden
};

std::vector<float> logits_of(const Distribution& distribution) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  std::vector<float> logits(262'144);
  for (float& logit : logits)
    logit = distribution.filtered && random() % 10 != 0 ? gf::minus_infinity : distribution.deviation * normal(random);
  for (int rank = 0; rank < 20 && distribution.lead != 0; ++rank)
    logits[random() % logits.size()] = distribution.lead - static_cast<float>(rank) / 2;
  return logits;
}

double median_milliseconds(const gf::Sampling& sampling, const std::vector<float>& logits) {
  gf::Sampler sampler(sampling);
  std::vector<double> times;
  for (std::uint64_t draw = 0; draw < 41; ++draw) {
    const auto start = std::chrono::steady_clock::now();
    sampler.sample(logits, {}, draw);
    times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace

int main() {
  std::cout << "| Logits | Top-p 0.95 | Top-k 50 and top-p 0.95 | Greedy |\n|---|---|---|---|\n"
            << std::fixed << std::setprecision(2);
  for (const Distribution& distribution : {Distribution{"All equal", 0},
                                           {"Normal, σ = 0.01", 0.01F},
                                           {"Normal, σ = 1", 1},
                                           {"Normal, σ = 4", 4},
                                           {"σ = 2, and 20 tokens far ahead", 2, 24},
                                           {"σ = 2, and nine in ten forbidden", 2, 0, true}}) {
    const std::vector<float> logits = logits_of(distribution);
    std::cout << "| " << distribution.name;
    for (const gf::Sampling& sampling : {gf::Sampling{.temperature = 0.8, .top_p = 0.95, .seed = 1},
                                         {.temperature = 0.8, .top_k = 50, .top_p = 0.95, .seed = 1},
                                         {}})
      std::cout << " | " << median_milliseconds(sampling, logits);
    std::cout << " |\n";
  }
  return 0;
}
