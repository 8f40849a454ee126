// Measures prefill and decoding as llama-bench does, and prints tokens a second as JSON.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <gatefold/profile.hpp>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>
#include <set>

#include "program.hpp"

namespace {

/// The text's tokens over and over, or random ones if there is no text.
std::vector<gf::Token> workload(const std::vector<gf::Token>& text, std::size_t count, std::size_t vocabulary) {
  std::vector<gf::Token> tokens(count);
  std::mt19937 random(1);
  for (std::size_t at = 0; at < count; ++at) {
    tokens[at] = text.empty() ? static_cast<gf::Token>(random() % vocabulary) : text[at % text.size()];
  }
  return tokens;
}

using Clock = std::chrono::steady_clock;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

struct Measured {
  nlohmann::json speed;
  nlohmann::json profile;
};

/// The median speed of feeding `tokens` in calls of `step`, each of which gives a row of logits. One call warms up.
Measured measure(gf::Session<gf::AnyModel>& session, gf::Profile& profile, std::span<const gf::Token> tokens,
                 std::size_t step, std::size_t rounds) {
  if (tokens.empty()) return {};
  auto logits = session.forward(tokens.first(step));
  session.rewind(step);
  profile.reset();
  std::vector<double> speeds;
  while (speeds.size() < rounds) {
    const auto start = Clock::now();
    for (std::size_t at = 0; at < tokens.size(); at += step) session.forward_into(tokens.subspan(at, step), logits);
    const std::chrono::duration<double> time = Clock::now() - start;
    speeds.push_back(static_cast<double>(tokens.size()) / time.count());
    session.rewind(tokens.size());
  }
  nlohmann::json milliseconds = nlohmann::json::object();
  for (const auto& [kind, seconds] : profile.by_kind())
    milliseconds[kind] = std::round(seconds / static_cast<double>(rounds * tokens.size()) * 1e7) / 1e4;
  return {median(speeds), milliseconds};
}

/// Counts the experts that a layer's rows go to.
struct Touched : gf::Observer {
  std::size_t experts = 0;
  std::size_t layers = 0;

  void on_routes(std::size_t /*layer*/, gf::Routes routes) override {
    experts += std::set(routes.experts.data(), routes.experts.data() + routes.experts.size()).size();
    ++layers;
  }
};

/// As llama-batched-bench does: each sequence gets `prefill` tokens of its own, and then `decode` one by one.
nlohmann::json measure_many(const gf::AnyModel& model, gf::BatchOptions options, std::span<const gf::Token> tokens,
                            std::size_t prefill, std::size_t decode, std::size_t rounds, bool profiled) {
  Touched touched;
  if (profiled) options.session.observer = &touched;
  gf::Batch batch{model, options};
  std::vector<gf::Session<gf::AnyModel>> sessions;
  while (sessions.size() < tokens.size() / (prefill + decode)) sessions.push_back(batch.session());
  const auto speed = [&](std::size_t first, std::size_t count, std::size_t step) {
    const auto start = Clock::now();
    for (std::size_t at = first; at < first + count; at += step) {
      std::vector<gf::Batch<gf::AnyModel>::Step> steps;
      steps.reserve(sessions.size());
      for (auto& session : sessions) {
        steps.emplace_back(session, tokens.subspan(steps.size() * (prefill + decode) + at, step));
      }
      batch.forward(steps);
    }
    return static_cast<double>(sessions.size() * count) / std::chrono::duration<double>(Clock::now() - start).count();
  };
  speed(0, 1, 1);
  std::vector<double> at_once;
  std::vector<double> one_by_one;
  while (at_once.size() < rounds) {
    for (auto& session : sessions) session.reset();
    at_once.push_back(speed(0, prefill, prefill));
    touched = {};
    one_by_one.push_back(speed(prefill, decode, 1));
  }
  nlohmann::json result{{"prefill", median(at_once)}, {"decode", median(one_by_one)}, {"sequences", sessions.size()}};
  if (touched.layers > 0)
    result["experts_per_pass"] = static_cast<double>(touched.experts) / static_cast<double>(touched.layers);
  return result;
}

void print(nlohmann::json result, const Program& program, const gf::AnyModel& model) {
  if (program.streams()) {
    const gf::ExpertStream stream(model);
    const gf::StreamCounters all = stream.counters();
    result["stream"] = {{"direct", stream.is_direct()},
                        {"uses", all.uses},
                        {"hits", all.hits},
                        {"foreseen", all.foreseen},
                        {"read_bytes", all.read_bytes},
                        {"wasted_bytes", all.wasted_bytes},
                        {"stalled_seconds", all.stalled_seconds}};
  }
  std::cout << result.dump() << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  Program program("bench", "Prints the speed of prefill and decoding, in tokens per second, as JSON.");
  std::size_t prefill = 512;
  std::size_t decode = 64;
  std::size_t depth = 0;
  std::size_t rounds = 3;
  bool profiled = false;
  std::filesystem::path text_file;
  program.flags.add_option("-p", prefill, "Tokens to prefill; 0 skips the prefill")->check(is_count);
  program.flags.add_option("-n", decode, "Tokens to decode; 0 skips decoding")->check(is_count);
  program.flags.add_option("-d", depth, "Tokens already in the KV cache")->check(is_count);
  program.flags.add_option("-r", rounds, "Rounds to take the median of")->check(CLI::Range(1, 1000));
  program.flags.add_option("--text", text_file, "A UTF-8 file, for realistic routing (default: random tokens)");
  program.flags.add_flag("--profile", profiled, "Adds the milliseconds that a token spends in each kind of layer");
  std::size_t sequences = 0;
  gf::BatchOptions batch;
  CLI::Option* many =
      program.flags.add_option("--sequences", sequences, "Runs N sequences at once, each with -p and then -n tokens")
          ->check(CLI::Range(1, 4096))
          ->excludes("-d")
          ->default_str("");
  program.flags
      .add_option("--batch", batch.per_pass, "The maximum number of sequences in a forward pass (default: all)")
      ->check(is_count)
      ->needs(many)
      ->default_str("");
  program.flags
      .add_flag("!--order-of-arrival", batch.group_alike, "Does not group sequences by their predicted experts")
      ->needs(many);

  return program.run(argc, argv, [&] {
    std::vector<gf::Token> text;
    if (!text_file.empty()) text = program.tokenizer().encode(gf::load_text(text_file));
    if (!text_file.empty() && text.empty()) throw gf::InputError(utf8_of(text_file) + ": is empty");
    const gf::AnyModel model = program.load();
    if (sequences > 0) {
      if (prefill + decode == 0) throw gf::InputError("-p and -n are both 0");
      batch.session = program.session(prefill + decode);
      const std::vector<gf::Token> all = workload(text, sequences * (prefill + decode), model.vocabulary());
      return print(measure_many(model, batch, all, prefill, decode, rounds, profiled), program, model);
    }
    gf::SessionOptions options = program.session(depth + std::max(prefill, decode));
    gf::Profile profile;
    if (profiled) options.observer = &profile;
    gf::Session session{model, options};
    if (!model.generates() || session.takes_source()) throw gf::InputError("bench measures decoder-only models");
    const std::vector<gf::Token> tokens = workload(text, session.context(), model.vocabulary());
    if (depth > 0) session.forward(std::span(tokens).first(depth), {.progress = progress_bar("filling the cache")});

    const gf::Memory memory = gf::memory_needed(model, options);
    const Measured at_once = measure(session, profile, std::span(tokens).subspan(depth, prefill), prefill, rounds);
    const Measured one_by_one = measure(session, profile, std::span(tokens).subspan(depth, decode), 1, rounds);
    nlohmann::json result{
        {"prefill", at_once.speed},     {"decode", one_by_one.speed}, {"depth", depth},
        {"threads", session.threads()}, {"simd", session.simd()},     {"weight_bytes", memory.weights},
        {"cache_bytes", memory.cache}};
    if (profiled) result["profile"] = {{"prefill", at_once.profile}, {"decode", one_by_one.profile}};
    print(result, program, model);
  });
}
