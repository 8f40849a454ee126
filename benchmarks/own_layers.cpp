// What the open design costs. Each row alternates two ways of doing the same work, and gives the median of the ratios.
// With a folder of Granite 3.1 1B-A400M, it also compares `open` with the static type, and times forks and cancelling.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <gatefold/io.hpp>
#include <random>
#include <thread>
#include <vector>

#include "copied_layers.hpp"

namespace gf = gatefold;

namespace {

using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// Prints the speed of `second` as a share of that of `first`.
void compare(const std::string& name, int rounds, const std::function<void()>& first,
             const std::function<void()>& second) {
  const auto timed = [](const std::function<void()>& work) {
    const auto start = Clock::now();
    work();
    return milliseconds_since(start);
  };
  first();
  second();
  std::vector<double> times;
  std::vector<double> ratios;
  for (int round = 0; round < rounds; ++round) {
    const double before = timed(round % 2 == 0 ? first : second);
    const double after = timed(round % 2 == 0 ? second : first);
    times.push_back(round % 2 == 0 ? before : after);
    ratios.push_back(round % 2 == 0 ? before / after : after / before);
  }
  std::printf("| %s | %.2f ms | %.3f |\n", name.c_str(), median(times), median(ratios));
}

struct SquaredRelu {
  float operator()(float x) const { return x > 0 ? x * x : 0; }
};

/// It has as many weights as `SwiGLU<1024, 512>`.
struct OwnExpert {
  static constexpr std::size_t input_width = 1024;
  static constexpr std::size_t output_width = 1024;

  gf::Linear<1024, 768> up;
  gf::Linear<768, 1024> down;

  static constexpr void visit(auto& visitor) {
    visitor("up", &OwnExpert::up);
    visitor("down", &OwnExpert::down);
  }

  void forward(gf::Input<1024> x, gf::Output<1024> y, gf::Pass pass) const {
    auto hidden = pass.apply(up, x);
    gf::activate(SquaredRelu(), hidden, pass);
    down.forward(hidden, y, pass);
  }
};

/// Four layers of each in q8, so that their weights do not fit the caches: 512 rows at once, and 64 rows one by one.
template <class Ours, class Theirs>
void compare_layers(const std::string& name, gf::ThreadPool& pool) {
  using Block = gf::PreNormBlock<gf::RMSNorm<1024>, gf::Identity<1024>, gf::AnyLayer>;
  std::array<gf::Repeat<4, Block>, 2> models;
  for (Block& block : models[0]) block.ffn = Ours();
  for (Block& block : models[1]) block.ffn = Theirs();
  for (auto& model : models) gf::seed(model, 1, gf::Format::q8);
  gf::Tensor<float, 512, 1024> in;
  gf::Tensor<float, 512, 1024> out;
  std::mt19937 random(1);
  std::generate_n(in.data(), in.size(), [&] { return std::normal_distribution<float>()(random); });
  std::array sessions{gf::Session(models[0], {.context = 512, .executor = &pool}),
                      gf::Session(models[1], {.context = 512, .executor = &pool})};
  const auto prefill = [&](auto& session) {
    session.reset();
    session.forward_into(in, out);
  };
  const auto decode = [&](auto& session) {
    session.reset();
    for (std::size_t row = 0; row < 64; ++row) session.forward_into(in.slice(row, 1), out.slice(row, 1));
  };
  compare(name + ", 512 rows", 31, [&] { prefill(sessions[0]); }, [&] { prefill(sessions[1]); });
  compare(name + ", single rows", 31, [&] { decode(sessions[0]); }, [&] { decode(sessions[1]); });
}

std::vector<gf::Token> tokens_of(std::size_t count) {
  std::mt19937 random(1);
  std::vector<gf::Token> tokens(count);
  std::ranges::generate(tokens, [&] { return static_cast<gf::Token>(random() % 49000); });
  return tokens;
}

void compare_open(const gf::AnyModel& typed, const gf::AnyModel& opened, gf::ThreadPool& pool) {
  std::array sessions{gf::Session(typed, {.executor = &pool}), gf::Session(opened, {.executor = &pool})};
  const auto prefill = [&](auto& session) {
    session.reset();
    session.forward(tokens_of(256));
  };
  const auto decode = [&](auto& session) {
    session.reset();
    for (const gf::Token token : tokens_of(16)) session.forward({token});
  };
  compare(
      "`open` against Granite's type, 256 tokens", 11, [&] { prefill(sessions[0]); }, [&] { prefill(sessions[1]); });
  compare(
      "`open` against Granite's type, single tokens", 21, [&] { decode(sessions[0]); }, [&] { decode(sessions[1]); });
}

void time_answers(const gf::AnyModel& model, gf::ThreadPool& pool) {
  gf::Session session{model, {.context = 8192, .executor = &pool}};
  double longest_gap = 0;
  auto last = Clock::now();
  const gf::Progress progress = [&](std::size_t /*done*/, std::size_t /*total*/) {
    longest_gap = std::max(longest_gap, milliseconds_since(std::exchange(last, Clock::now())));
  };
  session.forward(tokens_of(4096), {.progress = progress});

  auto start = Clock::now();
  const gf::Session fork = session.fork();
  const double forking = milliseconds_since(start);

  double slowest = 0;
  for (int round = 1; round <= 10; ++round) {
    std::stop_source source;
    const std::jthread canceller([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(37 * round));
      start = Clock::now();
      source.request_stop();
    });
    try {
      session.forward(tokens_of(4096), {.stop = source.get_token()});
    } catch (const gf::Cancelled&) {
      slowest = std::max(slowest, milliseconds_since(start));
    }
  }
  std::printf(
      "\nIn a prefill of 4,096 tokens, progress came at least every %.0f ms. A fork then took %.1f ms.\n"
      "The slowest of ten cancellations after that took %.0f ms.\n",
      longest_gap, forking, slowest);
}

}  // namespace

int main(int argc, char** argv) {
  constexpr gf::Heads heads{.query = 16, .kv = 8, .width = 64};
  using Router = gf::TopKRouter<1024, 32, 8>;
  using Moe = gf::MoE<Router, gf::SwiGLU<1024, 512>>;
  gf::ThreadPool pool;
  std::puts("| Work | Ours | Speed of the other |\n|---|---|---|");
  compare_layers<gf::Attention<1024, heads>, copied::MyAttention<1024, heads>>("A copy of `Attention`", pool);
  compare_layers<Moe, copied::MyMoE<Router, gf::SwiGLU<1024, 512>>>("A copy of `MoE`", pool);
  compare_layers<Moe, gf::MoE<Router, OwnExpert>>("An expert of two `Linear`s against `SwiGLU`", pool);
  if (argc < 2) return 0;
  const gf::LoadOptions options{.weights = gf::Format::q8};
  const gf::AnyModel opened = gf::open(argv[1], options);
  compare_open(gf::load_any<gf::Granite1B_A400M>(argv[1], options), opened, pool);
  time_answers(opened, pool);
  return 0;
}
