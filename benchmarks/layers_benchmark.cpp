// Microbenchmarks of every layer and of some operations, at the sizes of Granite 3.1 1B-A400M.
#include <benchmark/benchmark.h>

#include <gatefold/benchmark.hpp>
#include <random>

namespace gf = gatefold;

namespace {

constexpr std::size_t width = 1024;
constexpr gf::Heads heads{.query = 16, .kv = 8, .width = 64};

using Embed = gf::Embedding<49155, width>;
using Router = gf::TopKRouter<width, 32, 8>;
using Block =
    gf::PreNormBlock<gf::RMSNorm<width>, gf::Attention<width, heads>, gf::MoE<Router, gf::SwiGLU<width, 512>>>;

/// The router alone, whose weights are the output.
struct RouterAlone {
  static constexpr std::size_t input_width = width;
  static constexpr std::size_t output_width = Router::top_k;
  Router router;

  static constexpr void visit(auto& visitor) { visitor("router", &RouterAlone::router); }

  void plan(gf::Plan& plan) const { gf::plan_mix_experts(plan, gf::sizes_of(router), 1); }

  void forward(gf::Input<width> x, gf::Output<output_width> y, gf::Pass pass) const {
    gf::Routing routing(pass, x.shape(0), gf::sizes_of(router));
    router.route(x, routing, pass);
    std::copy_n(routing.weights.data(), y.size(), y.data());
  }
};

template <std::size_t Width>
gf::Tensor<float, gf::dynamic, Width> random_rows(std::size_t count) {
  gf::Tensor<float, gf::dynamic, Width> rows(count);
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  for (float& value : rows) value = normal(random);
  return rows;
}

/// Attention over a filled cache, without its projections.
void add_kv_cache(std::size_t depth, std::size_t rows) {
  const gf::Cost cost{.operations = 2 * rows * (2 * depth + rows + 1) * heads.query * heads.width,
                      .bytes = 2 * (depth + rows) * heads.kv * heads.width * sizeof(float)};
  gf::add_function_benchmark("KVCache/rows:" + std::to_string(rows) + "/depth:" + std::to_string(depth), cost, [=] {
    auto queries = random_rows<heads.query * heads.width>(depth);
    auto keys = random_rows<heads.kv * heads.width>(depth);
    auto cache = std::make_shared<gf::KVCache<heads>>(depth + rows);
    cache->attend(queries, keys, keys);
    return [=] {
      benchmark::DoNotOptimize(cache->attend(queries.slice(0, rows), keys.slice(0, rows), keys.slice(0, rows)));
      cache->rewind(rows);
    };
  });
}

/// A public operation on 512 rows. Its bytes are those that it reads.
void add_operation(const char* name, void (*apply)(gf::Input<width>)) {
  gf::add_function_benchmark(name, {.bytes = 512 * width * sizeof(float)},
                             [=] { return [=, input = random_rows<width>(512)] { apply(input); }; });
}

}  // namespace

int main(int argc, char** argv) {
  using benchmark::DoNotOptimize;
  gf::add_standard_benchmarks<width>();
  gf::add_benchmark<Embed>("Embedding", {.formats = {gf::Format::f32}});
  gf::add_benchmark<RouterAlone>("TopKRouter");
  gf::add_benchmark<gf::GatedDeltaNet<width, gf::MixerHeads{8, 16, 128, 128}>>("GatedDeltaNet");
  gf::add_benchmark<gf::Mamba2<width, gf::MixerHeads{1, 32, 128, 64}>>("Mamba2");
  gf::add_benchmark<gf::GatedShortConv<width>>("GatedShortConv");
  gf::add_benchmark<Block>("PreNormBlock");
  gf::add_benchmark<gf::Stack<gf::SwiGLU<width, 512>, gf::Repeat<2, Block>>>("Stack");
  gf::add_benchmark<gf::Decoder<Embed, gf::Repeat<2, Block>, gf::RMSNorm<width>, gf::TiedHead>>("Decoder");
  for (const std::size_t depth : {512U, 4096U}) {
    for (const std::size_t rows : {1U, 512U}) add_kv_cache(depth, rows);
  }
  gf::add_function_benchmark("matmul", {2 * width * width * 512, (width + 512 + 512) * width * sizeof(float)}, [] {
    return [a = random_rows<width>(512), b = random_rows<width>(width)] { DoNotOptimize(gf::matmul(a, b)); };
  });
  add_operation("Rope", [](gf::Input<width> x) { DoNotOptimize(gf::rotate(x, gf::Rope{})); });
  add_operation("softmax", [](gf::Input<width> x) { DoNotOptimize(gf::softmax(x)); });
  add_operation("top_k", [](gf::Input<width> x) { DoNotOptimize(gf::top_k<8>(x)); });
  add_operation("split_heads", [](gf::Input<width> x) { DoNotOptimize(gf::split_heads<16>(x)); });
  return gf::run_benchmarks(argc, argv);
}
