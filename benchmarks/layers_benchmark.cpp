// Microbenchmarks of every layer, at the sizes of Granite 3.1 1B-A400M, and of the machine's memory.
//
// One layer's weights fit a large L3 cache, so the figures for one token can exceed the rate of main memory.
#include <benchmark/benchmark.h>

#include <gatefold/gatefold.hpp>
#include <random>

namespace gf = gatefold;

namespace {

constexpr std::size_t width = 1024;
constexpr std::size_t vocabulary = 49155;
constexpr gf::Heads heads{.query = 16, .kv = 8, .width = 64};

using Attn = gf::Attention<width, heads>;
using Router = gf::TopKRouter<width, 32, 8>;
using Moe = gf::MoE<Router, gf::SwiGLU<width, 512>>;
using Block = gf::PreNormBlock<gf::RMSNorm<width>, Attn, Moe>;
using Model = gf::Decoder<gf::Embedding<vocabulary, width>, gf::Repeat<2, Block>, gf::RMSNorm<width>, gf::TiedHead>;

/// The router alone: its bank leaves the results as they are.
struct Routing : gf::MoE<Router, gf::Linear<width, 1>> {
  struct Idle : gf::ExpertBank {
    void run(gf::View<const float, gf::dynamic, gf::dynamic> /*in*/, std::span<const gf::ExpertGroup> /*groups*/,
             gf::View<float, gf::dynamic, gf::dynamic> /*out*/, gf::Pass /*pass*/) const override {}
  };
  Routing() { bank = std::make_shared<Idle>(); }
};

/// Unlike rows, so that routing is spread.
template <std::size_t Width>
gf::Tensor<float, gf::dynamic, Width> random_rows(std::size_t count) {
  gf::Tensor<float, gf::dynamic, Width> rows(count);
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  for (float& value : rows) value = normal(random);
  return rows;
}

template <class L>
auto random_input(std::size_t count) {
  if constexpr (gf::TokenLayer<L>) {
    gf::Tensor<gf::Token, gf::dynamic> tokens(count);
    std::mt19937 random(1);
    for (gf::Token& token : tokens) token = static_cast<gf::Token>(random() % L::vocabulary);
    return tokens;
  } else {
    return random_rows<L::input_width>(count);
  }
}

void report(benchmark::State& state, const char* unit, std::size_t each_iteration) {
  state.counters[unit] = {static_cast<double>(each_iteration) * 1e-9, benchmark::Counter::kIsIterationInvariantRate};
}

std::size_t argument(const benchmark::State& state, std::size_t index) {
  return static_cast<std::size_t>(state.range(index));
}

/// Runs a seeded layer on so many tokens, taking turns among 64 inputs. Returns the bytes of its weights.
template <class L>
std::size_t time_layer(benchmark::State& state, gf::Format format, std::size_t tokens, std::size_t wanted) {
  L layer;
  gf::seed(layer, 1, format);
  const auto input = random_input<L>(tokens + 64);
  gf::Tensor<float, gf::dynamic, L::output_width> out(wanted);
  gf::Session session{layer, {.context = tokens}};
  for (std::size_t round = 0; [[maybe_unused]] auto iteration : state) {
    session.forward_into(input.slice(round++ % 64, tokens), out);
    session.reset();
  }
  state.SetLabel(std::string(gf::name_of(format)) + " " + std::string(session.simd()));
  return gf::memory_needed(layer).weights;
}

/// For layers whose work is their matrices: GOP/s of those, and for one token GB/s of the weights that it reads.
template <class L>
void products(benchmark::State& state) {
  const std::size_t tokens = argument(state, 1);
  const bool has_head = gf::TokenLayer<L>;  // which runs for the last token alone
  const std::size_t bytes =
      time_layer<L>(state, static_cast<gf::Format>(state.range(0)), tokens, has_head ? 1 : tokens);
  report(state, "GOP", 2 * (tokens * L::active_parameters - (has_head ? (tokens - 1) * vocabulary * width : 0)));
  if (tokens == 1) report(state, "GB", bytes * L::active_parameters / L::parameters);
}

/// For layers whose work is moving rows: GB/s of rows read and written.
template <class L>
void rows(benchmark::State& state) {
  const std::size_t tokens = argument(state, 0);
  time_layer<L>(state, gf::Format::f32, tokens, tokens);
  report(state, "GB", 2 * tokens * width * sizeof(float));
}

void router(benchmark::State& state) {
  const std::size_t tokens = argument(state, 0);
  time_layer<Routing>(state, gf::Format::f32, tokens, tokens);
  report(state, "GOP", 2 * tokens * Router::parameters);
}

/// Attention over a filled cache, on one thread.
void kv_cache(benchmark::State& state) {
  const std::size_t depth = argument(state, 0);
  const std::size_t tokens = argument(state, 1);
  const auto queries = random_rows<heads.query * heads.width>(depth);
  const auto keys = random_rows<heads.kv * heads.width>(depth);
  gf::KVCache<heads> cache(depth + tokens);
  cache.attend(queries, keys, keys);
  for ([[maybe_unused]] auto iteration : state) {
    benchmark::DoNotOptimize(cache.attend(queries.slice(0, tokens), keys.slice(0, tokens), keys.slice(0, tokens)));
    cache.rewind(tokens);
  }
  report(state, "GOP", 4 * tokens * (depth + tokens / 2) * heads.query * heads.width);
  if (tokens == 1) report(state, "GB", 2 * keys.size() * sizeof(float));
}

/// A public operation on 512 rows, on one thread: GB/s of the rows that it reads.
void operation(benchmark::State& state, void (*apply)(gf::Input<width>)) {
  const auto input = random_rows<width>(512);
  for ([[maybe_unused]] auto iteration : state) apply(input);
  report(state, "GB", input.size() * sizeof(float));
}

void matmul(benchmark::State& state) {
  const auto a = random_rows<width>(512);
  const auto b = random_rows<width>(width);
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(gf::matmul(a, b));
  report(state, "GOP", 2 * a.size() * width);
}

/// The limit of decoding: all threads read a gigabyte, a word from each cache line.
void memory_read(benchmark::State& state) {
  const std::vector<std::uint64_t> words(std::size_t{1} << 27U, 1);
  gf::ThreadPool pool;
  const std::size_t share = words.size() / pool.workers();
  for ([[maybe_unused]] auto iteration : state) {
    pool.run(pool.workers(), [&](std::size_t task, std::size_t) {
      std::uint64_t sum = 0;
      for (std::size_t at = task * share; at < (task + 1) * share; at += 8) sum += words[at];
      benchmark::DoNotOptimize(sum);
    });
  }
  report(state, "GB", share * pool.workers() * sizeof(std::uint64_t));
}

template <class L>
void add_products(const char* name) {
  const auto id = [](gf::Format format) { return static_cast<std::int64_t>(format); };
  benchmark::RegisterBenchmark(name, products<L>)
      ->ArgNames({"format", "tokens"})
      ->ArgsProduct({{id(gf::Format::f32), id(gf::Format::bf16), id(gf::Format::q8), id(gf::Format::q4)}, {1, 32, 512}})
      ->UseRealTime();
}

void add_operation(const char* name, void (*apply)(gf::Input<width>)) {
  benchmark::RegisterBenchmark(name, operation, apply);
}

}  // namespace

int main(int argc, char** argv) {
  using benchmark::DoNotOptimize;
  using benchmark::RegisterBenchmark;
  RegisterBenchmark("MemoryRead", memory_read)->UseRealTime();
  RegisterBenchmark("Embedding", rows<gf::Embedding<vocabulary, width>>)->Arg(1)->Arg(512)->UseRealTime();
  RegisterBenchmark("RMSNorm", rows<gf::RMSNorm<width>>)->Arg(1)->Arg(512)->UseRealTime();
  RegisterBenchmark("TopKRouter", router)->Arg(1)->Arg(512)->UseRealTime();
  RegisterBenchmark("KVCache", kv_cache)->ArgNames({"depth", "tokens"})->ArgsProduct({{512, 4096}, {1, 512}});
  add_products<gf::Linear<width, 2048>>("Linear");
  add_products<gf::SwiGLU<width, 4096>>("SwiGLU");
  add_products<gf::FFN<width, 4096>>("FFN");
  add_products<Attn>("Attention");
  add_products<Moe>("MoE");
  add_products<Block>("PreNormBlock");
  add_products<gf::Stack<gf::SwiGLU<width, 512>, gf::Repeat<2, Block>>>("Stack");
  add_products<Model>("Decoder");
  RegisterBenchmark("matmul", matmul);
  add_operation("Rope", [](gf::Input<width> x) { DoNotOptimize(gf::rotate(x, gf::Rope{})); });
  add_operation("softmax", [](gf::Input<width> x) { DoNotOptimize(gf::softmax(x)); });
  add_operation("top_k", [](gf::Input<width> x) { DoNotOptimize(gf::top_k<8>(x)); });
  add_operation("split_heads", [](gf::Input<width> x) { DoNotOptimize(gf::split_heads<16>(x)); });

  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::RunSpecifiedBenchmarks();
  return 0;
}
