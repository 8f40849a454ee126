// Runs the MoE decoder layer that layer_from_tensors.hpp writes with tensor operations, and compares it with ours.
#include "layer_from_tensors.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>

namespace gf = gatefold;

int main() {
  from_tensors::Block block;
  gf::seed(block, 1);
  const from_tensors::Layer layer{block};
  const auto x = from_tensors::example_rows(128);
  const auto expected = gf::run(block, x);

  bool all_equal = true;
  for (const std::size_t threads : {1U, 2U}) {
    gf::ThreadPool pool(threads);
    gf::Tensor<float, gf::dynamic, from_tensors::width> y(128);
    layer.forward(x, y, gf::Scratch(from_tensors::scratch_bytes, pool));
    // The values are near 1, and each has gone through a few sums of up to 1024 terms.
    const bool equal = std::equal(y.data(), y.data() + y.size(), expected.data(),
                                  [](float a, float b) { return std::abs(a - b) < 2e-5F; });
    std::printf("%zu thread%s: %s our layer\n", threads, threads == 1 ? "" : "s", equal ? "equal to" : "differs from");
    all_equal &= equal;
  }
  return all_equal ? 0 : 1;
}
