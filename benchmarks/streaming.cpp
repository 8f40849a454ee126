// Granite with streamed experts, against the resident model and the disk's own rate. It prints a line of JSON for each
// measurement, and report_streaming.py makes tables of them.
//
//     streaming MODEL.packed TEXT ROUNDS EIGHTHS[,EIGHTHS…] WAY…
//
// A way is lru or forecast, which read on demand, gates, perfect, or the file of a trained predictor.
#include <algorithm>
#include <chrono>
#include <functional>
#include <gatefold/core/system_file.hpp>
#include <gatefold/io/file.hpp>
#include <gatefold/offload.hpp>
#include <gatefold/text.hpp>
#include <iostream>
#include <list>
#include <nlohmann/json.hpp>
#include <sstream>

namespace gf = gatefold;

namespace {

using Model = gf::Granite1B_A400M;
using Clock = std::chrono::steady_clock;
using Tokens = std::span<const gf::Token>;

constexpr std::size_t layers = 24;
constexpr std::size_t experts = 32;
constexpr std::size_t expert_bytes = std::size_t{3} * 1024 * 512 / 256 * 258;  // in q8
constexpr std::size_t prompt_tokens = 512;
constexpr std::size_t warming_tokens = 8;
constexpr std::size_t decoded_tokens = 48;
constexpr std::size_t turn_tokens = 4;
constexpr std::size_t round_tokens = prompt_tokens + warming_tokens + decoded_tokens;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

/// Knows the routes of a whole pass when that begins, from an earlier run of the same tokens.
class Perfect final : public gf::Predictor {
 public:
  Perfect(const Model& model, Tokens tokens) {
    gf::RoutingTrace trace;
    gf::Session(model, {.observer = &trace}).forward(tokens);
    for (std::size_t layer = 0; layer < layers; ++layer) routes_.push_back(trace.experts(layer));
  }

  void on_tokens(Tokens tokens, gf::Forecast forecast, gf::Pass pass) const override {
    const std::size_t first = pass.position(0);
    for (std::size_t layer = 0; layer < layers; ++layer) {
      std::array<float, experts> chances{};
      for (const std::uint32_t expert : routes_[layer].slice(first, tokens.size())) chances.at(expert) = 1;
      forecast(layer, chances);
    }
  }

 private:
  std::vector<gf::Tensor<std::uint32_t, gf::dynamic, gf::dynamic>> routes_;
};

/// Times direct reads of whole experts at random, with 1, 2 and 4 threads.
class Disk {
 public:
  explicit Disk(const std::filesystem::path& path) : file_(path, gf::detail::SystemFile::Mode::direct) {
    memory_.commit();
  }

  void probe() {
    std::byte* aligned = memory_.data() + -reinterpret_cast<std::uintptr_t>(memory_.data()) % 4096;
    for (std::size_t at = 0; at < seconds_.size(); ++at) {
      gf::ThreadPool pool(std::size_t{1} << at);
      const auto start = Clock::now();
      pool.run(reads, [&](std::size_t read, std::size_t) {
        const std::size_t expert = gf::detail::random_bits(at, probes_ * reads + read) % (layers * experts);
        static_cast<void>(file_.read(expert * expert_bytes, {aligned + read * expert_bytes, expert_bytes}));
      });
      seconds_.at(at) += seconds_since(start);
    }
    ++probes_;
  }

  /// Bytes a second over all probes, with the best number of threads.
  [[nodiscard]] double rate() const {
    return static_cast<double>(probes_ * reads * expert_bytes) / std::ranges::min(seconds_);
  }

 private:
  static constexpr std::size_t reads = 96;

  gf::detail::SystemFile file_;
  gf::detail::Buffer memory_{(reads + 1) * expert_bytes};
  std::array<double, 3> seconds_{};
  std::size_t probes_ = 0;
};

/// One way of running the model, and the sums of what it has taken.
struct Way {
  Way(Model loaded, nlohmann::json name, gf::Executor& pool)
      : model(std::move(loaded)), session(model, {.context = round_tokens, .executor = &pool}), line(std::move(name)) {}

  /// Feeds the tokens in calls of `step`.
  void feed(const char* phase, Tokens tokens, std::size_t step) {
    const bool streamed = line.contains("eighths");
    const auto counted = [&] { return streamed ? gf::ExpertStream(model).counters() : gf::StreamCounters(); };
    const gf::StreamCounters before = counted();
    const auto start = Clock::now();
    for (std::size_t at = 0; at < tokens.size(); at += step) session.forward_into(tokens.subspan(at, step), logits);
    const double seconds = seconds_since(start);
    const gf::StreamCounters after = counted();
    const auto add = [&, &sums = line[phase]](const char* name, auto from, auto to) {
      sums[name] =
          (sums.contains(name) ? sums[name].get<double>() : 0) + static_cast<double>(to) - static_cast<double>(from);
    };
    add("tokens", 0, tokens.size());
    add("seconds", 0, seconds);
    add("uses", before.uses, after.uses);
    add("hits", before.hits, after.hits);
    add("foreseen", before.foreseen, after.foreseen);
    add("read_bytes", before.read_bytes, after.read_bytes);
    add("wasted_bytes", before.wasted_bytes, after.wasted_bytes);
    add("stalled_seconds", before.stalled_seconds, after.stalled_seconds);
  }

  Model model;
  gf::Session<Model> session;
  nlohmann::json line;
  gf::Tensor<float, 1, Model::vocabulary> logits;
};

/// Alternates the configurations with a plain disk-read test every few tokens, since the speed of a shared machine
/// changes within seconds. The first configuration has all weights in memory.
void measure(std::list<Way>& ways, Tokens tokens, Disk disk) {
  for (Way& way : ways) {
    way.feed("warming", tokens.first(prompt_tokens), prompt_tokens);  // commits the memory
    way.session.reset();
  }
  for (Way& way : ways) way.feed("prefill", tokens.first(prompt_tokens), prompt_tokens);
  for (Way& way : ways) way.feed("warming", tokens.subspan(prompt_tokens, warming_tokens), 1);
  std::vector<std::reference_wrapper<Way>> order(ways.begin(), ways.end());
  for (std::size_t at = round_tokens - decoded_tokens; at < round_tokens; at += turn_tokens) {
    disk.probe();
    std::ranges::rotate(order, order.begin() + 1);  // so that no way always finds the disk rested
    for (Way& way : order) way.feed("decode", tokens.subspan(at, turn_tokens), 1);
    for (const Way& way : ways) {
      if (way.logits != ways.front().logits) throw gf::Error("the logits differ from the resident model's");
    }
  }
  ways.front().line["disk_rate"] = disk.rate();
  for (const Way& way : ways) std::cout << way.line.dump() << '\n' << std::flush;
}

gf::StreamOptions options_of(const std::string& way, std::size_t eighths, std::shared_ptr<const Perfect> perfect) {
  gf::StreamOptions options{.memory = layers * experts / 8 * eighths * expert_bytes};
  if (way == "lru") options.policy = gf::EvictionPolicy::lru;
  if (way == "lru" || way == "forecast") {
    options.predictor = nullptr;
  } else if (way == "perfect") {
    options.predictor = std::move(perfect);
  } else if (way != "gates") {
    options.predictor = way;
  }
  return options;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  if (argc < 6) throw gf::InputError("usage: streaming MODEL.packed TEXT ROUNDS EIGHTHS[,EIGHTHS…] WAY…");
  const std::filesystem::path packed = words[1];
  const std::vector<gf::Token> text = gf::Tokenizer(packed).encode(gf::detail::read_file(words[2]));
  const std::size_t rounds = std::stoul(words[3]);
  if (rounds == 0 || text.size() / rounds < round_tokens)
    throw gf::InputError("the text is too short for so many rounds");
  const auto resident = gf::load<Model>(packed);
  gf::ThreadPool pool;
  for (std::size_t round = 0; round < rounds; ++round) {
    const Tokens tokens = Tokens(text).subspan(round * (text.size() / rounds), round_tokens);
    const auto perfect = std::make_shared<const Perfect>(resident, tokens);
    std::istringstream shares(words[4]);
    for (std::string share; std::getline(shares, share, ',');) {
      const std::size_t eighths = std::stoul(share);
      std::list<Way> ways;
      ways.emplace_back(resident, nlohmann::json{{"way", "resident"}}, pool);
      for (const std::string& way : std::span(words).subspan(5)) {
        auto model = gf::load<Model>(packed, {.experts = gf::streamed(options_of(way, eighths, perfect))});
        if (!gf::ExpertStream(model).is_direct()) throw gf::InputError("this file system has no direct reads");
        const nlohmann::json name{{"way", std::filesystem::path(way).stem().string()}, {"eighths", eighths}};
        ways.emplace_back(std::move(model), name, pool);
      }
      measure(ways, tokens, Disk(packed));
    }
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
