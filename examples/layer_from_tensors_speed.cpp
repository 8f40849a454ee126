// The speed of the MoE decoder layer that layer_from_tensors.hpp writes with tensor operations, as a share of
// that of our own layer: f32, 128 rows. The two take turns, so that drift affects both alike. It stands among the
// examples so that the layer is compiled once.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

#include "layer_from_tensors.hpp"

namespace gf = gatefold;

namespace {

double milliseconds_of(gf::FunctionRef<void()> work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

int main() {
  constexpr std::size_t rows = 128;
  from_tensors::Block block;
  gf::seed(block, 1);
  const from_tensors::Layer layer{block};
  const auto x = from_tensors::example_rows(rows);
  auto y = x;

  std::printf("| Threads | Our layer | From tensor operations | Share of our speed |\n|---|---|---|---|\n");
  for (const std::size_t threads : {1U, 0U}) {
    gf::ThreadPool pool(threads);
    gf::Session session{block, {.context = rows, .executor = &pool}};
    const gf::Scratch scratch(from_tensors::scratch_bytes, pool);
    std::vector<double> ours;
    std::vector<double> written;
    std::vector<double> shares;
    while (shares.size() < 101) {
      session.reset();
      ours.push_back(milliseconds_of([&] { session.forward_into(x, y); }));
      written.push_back(milliseconds_of([&] { layer.forward(x, y, scratch); }));
      shares.push_back(ours.back() / written.back());
    }
    std::printf("| %zu | %.2f ms | %.2f ms | %.2f |\n", pool.workers(), median(ours), median(written), median(shares));
  }
  return 0;
}
