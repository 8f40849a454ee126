// Chooses the next token from logits.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "../core/defaulted.hpp"
#include "../core/error.hpp"
#include "../core/finite.hpp"
#include "../core/inline.hpp"
#include "../core/random.hpp"
#include "../core/token.hpp"
#include "../nn/decoder.hpp"
#include "../nn/embedding.hpp"
#include "nucleus.hpp"

#ifndef GATEFOLD_COMPILED_TEXT
#include "../checkpoint/hf/generation_keys.hpp"
#endif

namespace gatefold {

/// The steps apply in this order, as in transformers: repetition penalty, temperature, top-k, top-p, min-p. A field
/// that you leave unset does nothing in `generate`, and has the checkpoint's value in a `Chat`.
struct Sampling {
  /// Divides the logits. 0 takes the likeliest token.
  Defaulted<double> temperature = Defaulted<double>::unset(0);

  /// Keeps this many of the likeliest tokens; ties go to the lower id. 0 keeps all.
  Defaulted<std::size_t> top_k = Defaulted<std::size_t>::unset(0);

  /// Keeps the smallest set of likeliest tokens whose probabilities add up to at least this.
  Defaulted<double> top_p = Defaulted<double>::unset(1);

  /// Drops tokens whose probability is below this fraction of the likeliest token's.
  Defaulted<double> min_p = Defaulted<double>::unset(0);

  /// For each token that has already appeared, divides its logit by this, or multiplies it if the logit is negative.
  Defaulted<double> repetition_penalty = Defaulted<double>::unset(1);

  /// The same seed gives the same tokens. Without one, each answer gets a random seed.
  Defaulted<std::uint64_t> seed = Defaulted<std::uint64_t>::unset(0);
};

namespace detail {

Sampling read_sampling(const ModelInfo& info, Sampling given);

/// The checkpoint's `max_new_tokens`, or `fallback`.
std::size_t read_max_tokens(const ModelInfo& info, std::size_t fallback);

/// `given`, or if there are none the checkpoint's.
std::vector<std::string> stop_strings_for(const ModelInfo& info, std::vector<std::string> given);

/// The first of the largest logits. Throws `InputError` as `Sampler::sample` does.
std::size_t likeliest_token(std::span<const float> logits);

#ifndef GATEFOLD_COMPILED_TEXT
GATEFOLD_INLINE std::size_t likeliest_token(std::span<const float> logits) {
  constexpr std::size_t block = 64;
  const float* best = nullptr;
  for (std::size_t first = 0; first < logits.size(); first += block) {
    const std::span<const float> part = logits.subspan(first, std::min(block, logits.size() - first));
    if (best != nullptr) {  // most blocks change nothing, and compilers vectorise this test
      std::int32_t matters = 0;
      for (const float bar = *best; const float& logit : part)
        matters |= (logit > bar ? -1 : 0) | (is_nan(logit) ? -1 : 0);
      if (matters == 0) continue;
    }
    for (const float& logit : part) {
      if (is_finite(logit)) {
        if (best == nullptr || logit > *best) best = &logit;
      } else if (!is_minus_infinity(logit)) {
        fail<InputError>("the logit of token ", &logit - logits.data(), " is ", is_nan(logit) ? "nan" : "inf",
                         ": a weight or an input is not finite, or a sum has overflowed");
      }
    }
  }
  if (best == nullptr) fail<InputError>("no token has a finite logit");
  return static_cast<std::size_t>(best - logits.data());
}

inline Config generation_config_of(const ModelInfo& info) {
  const std::string subject = "generation_config.json";
  const std::string& text = info.generation_config;
  return {text.empty() ? Json::object() : parse_json_object(text, subject), subject};
}

GATEFOLD_INLINE Sampling read_sampling(const ModelInfo& info, Sampling given) {
  const Config config = generation_config_of(info);
  if (!given.temperature.is_set()) refuse_lacking_generation(config);
  const auto take = []<class T>(Defaulted<T>& field, T value) {
    if (!field.is_set()) field = value;
  };
  take(given.repetition_penalty, config.positive("repetition_penalty", 1));
  if (!config.flag("do_sample") || config.number("top_p", 1) == 0) {
    const bool asks_to_sample = given.top_k.is_set() || given.top_p.is_set() || given.min_p.is_set();
    take(given.temperature, asks_to_sample ? 1.0 : 0.0);
    return given;
  }
  take(given.temperature, config.number("temperature", 1));
  take(given.top_k, config.size("top_k", 50, 0));
  take(given.top_p, config.number("top_p", 1));
  take(given.min_p, config.number("min_p", 0));
  return given;
}

GATEFOLD_INLINE std::size_t read_max_tokens(const ModelInfo& info, std::size_t fallback) {
  return generation_config_of(info).size("max_new_tokens", fallback);
}

GATEFOLD_INLINE std::vector<std::string> stop_strings_for(const ModelInfo& info, std::vector<std::string> given) {
  const Config config = generation_config_of(info);
  const Json* listed = config.find("stop_strings");
  if (listed == nullptr || !given.empty()) return given;
  for (const Json& text : *listed) {  // a lone string counts as a list of one
    if (!text.is_string()) config.refuse("stop_strings", "a string or a list of them");
    given.push_back(text.get<std::string>());
  }
  return given;
}
#endif

}  // namespace detail

/// Returns `given`, with each unset field taken from the checkpoint's generation_config.json, as transformers reads it.
/// If the checkpoint is greedy and you set `top_k`, `top_p` or `min_p`, the temperature becomes 1. Throws
/// `UnsupportedError` if the file asks for a method that `Sampling` lacks, such as beam search, unless `given` sets a
/// temperature.
inline Sampling recommended_sampling(const ModelInfo& info, const Sampling& given = {}) {
  return detail::read_sampling(info, given);
}

/// Samples tokens from logits, for a generation loop of your own. It reuses its buffers between calls.
class Sampler {
 public:
  /// Throws `InputError` if a field of `sampling` is out of range.
  explicit Sampler(const Sampling& sampling = {}) : sampling_(sampling) {
    const auto require = [](bool holds, std::string_view rule, double found) {
      if (!holds || !is_finite(found)) fail<InputError>(rule, ", not ", found);
    };
    require(sampling.temperature >= 0, "the temperature must be 0 or more", sampling.temperature);
    require(sampling.top_p > 0 && sampling.top_p <= 1, "top_p must be above 0 and at most 1", sampling.top_p);
    require(sampling.min_p >= 0 && sampling.min_p <= 1, "min_p must be from 0 to 1", sampling.min_p);
    require(sampling.repetition_penalty > 0, "the repetition penalty must be above 0", sampling.repetition_penalty);
    if (sampling.temperature == 0 || sampling.seed.is_set()) return;
    std::random_device random;
    sampling_.seed = std::uint64_t{random()} << 32U | random();
  }

  /// Samples the next token. `earlier` holds the tokens so far, for the repetition penalty. The random number depends
  /// only on the seed and on `draw`; `generate` passes the token's position. A logit of minus infinity forbids a token.
  /// Throws `InputError` if a logit is NaN or plus infinity, or if all tokens are forbidden.
  Token sample(std::span<const float> logits, std::span<const Token> earlier, std::uint64_t draw) {
    logits = penalized(logits, earlier);
    const std::size_t best = detail::likeliest_token(logits);
    if (sampling_.temperature == 0) return static_cast<Token>(best);

    const double uniform = static_cast<double>(detail::random_bits(sampling_.seed, draw) >> 11U) * 0x1p-53;
    if (sampling_.top_p < 1 && !limits_count(logits) && logits.size() >= detail::Nucleus::fewest_tokens &&
        logits.size() <= detail::Nucleus::most_tokens) {
      return static_cast<Token>(
          nucleus_.draw(logits, logits[best], {sampling_.temperature, sampling_.top_p, sampling_.min_p}, uniform));
    }
    gather(logits, logits[best]);
    double left = uniform * total();
    for (const auto& [weight, token] : candidates_) {
      left -= weight;
      if (left < 0) return token;
    }
    return static_cast<Token>(best);
  }

 private:
  struct Candidate {
    double weight;  // the likeliest has 1
    Token token;
  };

  static bool likelier(const Candidate& a, const Candidate& b) {
    return a.weight > b.weight || (a.weight == b.weight && a.token < b.token);
  }

  std::span<const float> penalized(std::span<const float> logits, std::span<const Token> earlier) {
    if (sampling_.repetition_penalty == 1) return logits;
    detail::check_tokens(earlier, logits.size());
    const auto penalty = static_cast<float>(sampling_.repetition_penalty);
    penalized_.assign(logits.begin(), logits.end());
    for (const Token token : earlier) {
      const float& logit = logits[static_cast<std::size_t>(token)];
      if (!is_finite(logit)) continue;
      penalized_[static_cast<std::size_t>(token)] = logit < 0 ? logit * penalty : logit / penalty;
    }
    return penalized_;
  }

  [[nodiscard]] double total() const {
    double sum = 0;
    for (const Candidate& candidate : candidates_) sum += candidate.weight;
    return sum;
  }

  void keep_sorted(std::size_t count) {
    Candidate* first = candidates_.data();
    std::partial_sort(first, first + count, first + candidates_.size(), likelier);
    candidates_.resize(count);
  }

  void drop_below(double weight) {
    std::erase_if(candidates_, [weight](const Candidate& candidate) { return candidate.weight < weight; });
  }

  [[nodiscard]] bool limits_count(std::span<const float> logits) const {
    return sampling_.top_k != 0 && sampling_.top_k < logits.size();
  }

  /// Makes candidates of the allowed tokens, with their logits as weights. If top-k drops any, the rest are sorted.
  void gather_top_k(std::span<const float> logits) {
    const std::size_t count = limits_count(logits) ? std::size_t{sampling_.top_k} : logits.size();
    candidates_.clear();
    std::size_t next = 0;
    for (; next < logits.size() && candidates_.size() <= count; ++next) {
      if (is_finite(logits[next])) candidates_.push_back({logits[next], static_cast<Token>(next)});
    }
    while (candidates_.size() > count) {
      keep_sorted(count);
      const auto bar = static_cast<float>(candidates_.back().weight);
      for (const std::size_t enough = 4 * count; next < logits.size(); ++next) {
        if (logits[next] <= bar) continue;
        if (candidates_.size() == enough) break;
        candidates_.push_back({logits[next], static_cast<Token>(next)});
      }
    }
  }

  void gather(std::span<const float> logits, double largest) {
    gather_top_k(logits);
    for (Candidate& candidate : candidates_)
      candidate.weight = std::exp((candidate.weight - largest) / sampling_.temperature);
    if (sampling_.top_p < 1) {
      const double all = total();
      // Tokens below this cannot add up to what top-p leaves out, so most of a vocabulary need not be sorted.
      drop_below(std::min(1.0, (1 - sampling_.top_p) * all / static_cast<double>(candidates_.size())));
      keep_sorted(candidates_.size());
      std::size_t kept = 0;
      for (double sum = 0; kept < candidates_.size() && sum < sampling_.top_p * all;) sum += candidates_[kept++].weight;
      candidates_.resize(kept);
    }
    drop_below(sampling_.min_p);
  }

  Sampling sampling_;
  std::vector<float> penalized_;
  std::vector<Candidate> candidates_;
  detail::Nucleus nucleus_;
};

}  // namespace gatefold
