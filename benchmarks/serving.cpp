// Puts an engine under the load of a file that compare_servers.py writes, or under many short requests.
//
//   serving MODEL LOAD.json [PROMPT_ROWS]   prints, as JSON, when each request was sent and when its tokens came
//   serving MODEL REQUESTS                  cancels half of so many requests at random, and prints the memory on the
//   way
#include <chrono>
#include <fstream>
#include <gatefold/text.hpp>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>
#include <thread>

namespace gf = gatefold;

namespace {

using Clock = std::chrono::steady_clock;
constexpr std::size_t serving_callers = 16;

/// Each caller has a list of requests, with a "pause" before each, its "tokens" and the "length" of its answer.
void follow_load(gf::Engine& engine, const nlohmann::json& load) {
  std::vector<nlohmann::json> records(load.size());
  const Clock::time_point start = Clock::now();
  const auto now = [&] { return std::chrono::duration<double>(Clock::now() - start).count(); };
  const auto call = [&](std::size_t caller) {
    for (const nlohmann::json& request : load[caller]) {
      std::this_thread::sleep_for(std::chrono::duration<double>(request.at("pause").get<double>()));
      std::vector<double> times{now()};
      const gf::GenerateOptions options{
          .max_tokens = request.at("length"), .end_tokens = std::vector<gf::Token>(), .drafter = nullptr};
      const gf::Reply reply =
          engine.reply({.tokens = request.at("tokens"), .options = options}, [&](std::string_view, gf::ReplyPart) {
            times.push_back(now());
            return true;
          });
      records[caller].push_back({{"times", times}, {"tokens", reply.tokens.size()}, {"end", now()}});
    }
  };
  {
    std::vector<std::jthread> callers(load.size());
    for (std::size_t caller = 0; caller < callers.size(); ++caller) callers[caller] = std::jthread(call, caller);
  }
  std::cout << nlohmann::json(records) << '\n';
}

/// In MB, as Linux tells it.
double resident_megabytes() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * 4096 / 1e6;
}

void cancel_at_random(gf::Engine& engine, std::size_t requests) {
  constexpr std::size_t rounds = 10;
  const auto call = [&](std::size_t seed) {
    std::mt19937_64 random(seed);
    for (std::size_t sent = 0; sent * rounds * serving_callers < requests; ++sent) {
      std::vector<gf::Token> tokens(70, static_cast<gf::Token>(10 + random() % 4));  // one of four system prompts
      for (std::size_t own = 1 + random() % 12; own > 0; --own)
        tokens.push_back(static_cast<gf::Token>(random() % 300));
      gf::PendingReply pending = engine.submit({.tokens = tokens, .options = {.max_tokens = 1 + random() % 8}});
      if (random() % 2 == 0) {
        pending.get();
      } else {
        std::this_thread::sleep_for(std::chrono::milliseconds(random() % 100));  // its destructor then cancels it
      }
    }
  };
  for (std::size_t round = 0; round < rounds; ++round) {
    {
      std::vector<std::jthread> callers(serving_callers);
      for (std::size_t caller = 0; caller < callers.size(); ++caller)
        callers[caller] = std::jthread(call, round * serving_callers + caller);
    }
    std::cout << (round + 1) * requests / rounds << " requests: " << resident_megabytes()
              << " MB resident, of which the engine counts " << static_cast<double>(engine.status().memory) / 1e6
              << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) throw gf::InputError("usage: serving MODEL LOAD.json [PROMPT_ROWS], or serving MODEL REQUESTS");
  const auto model = gf::open(argv[1]);
  gf::EngineOptions options{.session = {.cache = gf::Format::f16},
                            .at_once = serving_callers};  // the peer's cache is f16 too
  if (argc > 3) options.prompt_rows = std::stoul(argv[3]);
  gf::Engine engine{model, gf::Tokenizer(argv[1]), options};
  if (std::string_view(argv[2]).ends_with(".json")) {
    follow_load(engine, nlohmann::json::parse(gf::load_text(argv[2])));
  } else {
    cancel_at_random(engine, std::stoul(argv[2]));
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
