// Measures prefill and decoding as llama-bench does, and prints tokens a second as JSON.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>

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

/// The median speed of feeding `tokens` in calls of `step`, each of which gives a row of logits. One call warms up.
nlohmann::json speed(gf::Session<gf::AnyModel>& session, std::span<const gf::Token> tokens, std::size_t step,
                     std::size_t rounds) {
  if (tokens.empty()) return nullptr;
  auto logits = session.forward(tokens.first(step));
  session.rewind(step);
  std::vector<double> speeds;
  while (speeds.size() < rounds) {
    const auto start = std::chrono::steady_clock::now();
    for (std::size_t at = 0; at < tokens.size(); at += step) session.forward_into(tokens.subspan(at, step), logits);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    speeds.push_back(static_cast<double>(tokens.size()) / time.count());
    session.rewind(tokens.size());
  }
  std::ranges::sort(speeds);
  return (speeds[rounds / 2] + speeds[(rounds - 1) / 2]) / 2;
}

}  // namespace

int main(int argc, char** argv) {
  Program program("bench", "Prints the speed of prefill and decoding, in tokens a second, as JSON.");
  std::size_t prefill = 512;
  std::size_t decode = 64;
  std::size_t depth = 0;
  std::size_t rounds = 3;
  std::filesystem::path text_file;
  program.flags.add_option("-p", prefill, "Tokens to feed at once; 0 skips this")->check(is_count);
  program.flags.add_option("-n", decode, "Tokens to feed one by one; 0 skips this")->check(is_count);
  program.flags.add_option("-d", depth, "Tokens in the cache beforehand")->check(is_count);
  program.flags.add_option("-r", rounds, "Rounds to take the median of")->check(CLI::Range(1, 1000));
  program.flags.add_option("--text", text_file, "A UTF-8 file, for real routing (default: random tokens)");

  return program.run(argc, argv, [&] {
    std::vector<gf::Token> text;
    if (!text_file.empty()) text = program.tokenizer().encode(read_text(text_file));
    if (!text_file.empty() && text.empty()) throw gf::InputError(text_file.string() + ": is empty");
    const gf::AnyModel model = program.load();
    const gf::SessionOptions options = program.session(depth + std::max(prefill, decode));
    gf::Session session{model, options};
    const std::vector<gf::Token> tokens = workload(text, session.context(), model.vocabulary());
    if (depth > 0) session.forward(std::span(tokens).first(depth), {.progress = progress_bar("filling the cache")});

    const gf::Memory memory = gf::memory_needed(model, options);
    const nlohmann::json result{{"prefill", speed(session, std::span(tokens).subspan(depth, prefill), prefill, rounds)},
                                {"decode", speed(session, std::span(tokens).subspan(depth, decode), 1, rounds)},
                                {"depth", depth},
                                {"threads", session.threads()},
                                {"simd", session.simd()},
                                {"weight_bytes", memory.weights},
                                {"cache_bytes", memory.cache}};
    std::cout << result.dump() << '\n';
  });
}
