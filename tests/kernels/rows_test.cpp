// The kernels that work on one row, against plain f64 formulas on every path that this CPU has.
#include <doctest/doctest.h>

#include <numbers>

#include "support/kernels.hpp"

using namespace gatefold;
using namespace gatefold::detail;
using namespace gatefold::test;

TEST_CASE("activations follow their formulas, far out too") {
  std::vector<float> x = noise(256, 8, 8);
  std::ranges::copy(std::array{-1e30F, -200.0F, -88.5F, -30.0F, 0.0F, 30.0F, 200.0F, 1e18F}, x.begin());
  const std::vector<float> up = noise(256, 9);
  const auto relu = [](double value) { return std::max(value, 0.0); };
  on_each_path([&](const Kernels& kernels) {
    for (const auto& [f, formula] :
         {std::pair{Activation::relu, +relu}, {Activation::silu, silu}, {Activation::gelu, gelu}}) {
      std::vector<float> plain = x;
      std::vector<float> gated = up;
      kernels.activate(f, nullptr, plain.data(), x.size());
      kernels.activate(f, x.data(), gated.data(), x.size());
      double worst = 0;
      for (std::size_t at = 0; at < x.size(); ++at) {
        const double exact = formula(x[at]);
        worst += std::max(0.0, std::abs(plain[at] - exact) / (1 + std::abs(exact)) - 1e-6) +
                 std::abs(gated[at] - plain[at] * up[at]);
      }
      CHECK(worst == 0);
    }
  });
}

TEST_CASE("row kernels follow their formulas at every length, and write nothing beyond it") {
  on_each_path([](const Kernels& kernels) {
    for (std::size_t size = 1; size < 70; ++size) {
      const std::vector<float> a = noise(size, size, 200);
      const std::vector<float> b = noise(size, size + 100);
      std::vector<float> room(size + 1, 7);
      const std::span out(room.data(), size);
      kernels.softmax(a.data(), out.data(), size);
      CHECK(error_of(out, softmax_of(doubles(a))) < f32_error);
      kernels.rms_norm(a.data(), b.data(), 100, out.data(), size);
      CHECK(error_of(out, rms_norm_of(doubles(a), doubles(b), 100)) < f32_error);
      kernels.add_scaled(b.data(), a.data(), 0.25F, out.data(), size);
      Doubles sum = doubles(b);
      for (std::size_t at = 0; at < size; ++at) sum[at] += a[at] / 4;
      CHECK(error_of(out, sum) < f32_error);
      CHECK(room.back() == 7);
    }
  });
}

TEST_CASE("cosines and sines are right to 5e-7 over the whole turn") {
  on_each_path([](const Kernels& kernels) {
    std::vector<float> cosines;
    Doubles expected[2];
    for (int step = -512; step <= 512; ++step) {
      cosines.push_back(static_cast<float>(step) / 1024);
      expected[0].push_back(std::cos(step * std::numbers::pi / 512));
      expected[1].push_back(std::sin(step * std::numbers::pi / 512));
    }
    std::vector<float> sines(cosines.size());
    kernels.cos_sin(cosines.data(), sines.data(), sines.size());
    CHECK(error_of(cosines, expected[0]) < 5e-7);
    CHECK(error_of(sines, expected[1]) < 5e-7);
  });
}
