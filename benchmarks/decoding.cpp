// Gives decoding's speed as a share of the memory's read rate. The two are timed in short turns, since the speed of a
// shared machine changes within seconds.
#include <algorithm>
#include <chrono>
#include <gatefold/io.hpp>
#include <gatefold/profile.hpp>
#include <iomanip>
#include <iostream>
#include <random>
#include <vector>

namespace gf = gatefold;

namespace {

constexpr std::size_t threads = 2;
constexpr std::size_t rounds = 11;
constexpr std::size_t turn_tokens = 32;

void print_row(gf::Session<gf::AnyModel>& session, std::span<const gf::Token> tokens, gf::Executor& pool,
               const gf::detail::Buffer& memory) {
  const auto bytes = static_cast<double>(gf::cost_of(session.model(), session.position(), gf::Format::f16).bytes);
  std::vector<double> speeds;
  std::vector<double> shares;
  while (speeds.size() < rounds) {
    const double limit = gf::detail::measure_reading(gf::detail::peak_loops(), pool, memory);
    const auto start = std::chrono::steady_clock::now();
    for (const gf::Token token : tokens) session.forward({token});
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    session.rewind(tokens.size());
    speeds.push_back(static_cast<double>(tokens.size()) / time.count());
    shares.push_back(100 * speeds.back() * bytes / 1e9 / limit);
  }
  std::ranges::sort(speeds);
  std::ranges::sort(shares);
  std::cout << std::fixed << std::setprecision(0) << "| " << session.position() << " | " << bytes / 1e6 << " | "
            << speeds[rounds / 2] << " | " << shares[rounds / 2] << "% (" << shares.front() << " to " << shares.back()
            << ") |\n";
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) throw gf::InputError("usage: decoding MODEL DEPTH…, with the depths in rising order");
  const gf::AnyModel model = gf::open(argv[1]);
  gf::ThreadPool pool(threads);
  gf::Session session{model, {.executor = &pool, .cache = gf::Format::f16}};
  const gf::detail::Buffer memory = gf::detail::memory_to_read(pool, std::size_t{512} << 20U);
  std::mt19937 random(1);
  const auto draw = [&](std::size_t count) {
    std::vector<gf::Token> tokens(count);
    for (gf::Token& token : tokens) token = static_cast<gf::Token>(random() % model.vocabulary());
    return tokens;
  };
  std::cout << "| Depth | MB a token | Tokens a second | Of the read rate |\n|---|---|---|---|\n";
  for (int at = 2; at < argc; ++at) {
    const std::size_t depth = std::stoul(argv[at]);
    if (depth > session.position()) session.forward(draw(depth - session.position()));
    print_row(session, draw(turn_tokens), pool, memory);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
