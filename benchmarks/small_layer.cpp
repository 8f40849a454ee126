// One token through a small MoE layer on one thread, beside the same layer in fixed-size Eigen. It prints Markdown.
//
// Both read the same weights from the L2 cache. gatefold also checks and groups its routes, and calls kernels that take
// their sizes at run time, which is why Eigen is faster here.
#include <Eigen/Core>
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <gatefold/gatefold.hpp>
#include <memory>
#include <random>

namespace gf = gatefold;

namespace {

constexpr int width = 64;
constexpr int hidden = 128;
constexpr int experts = 8;

using Moe = gf::MoE<gf::TopKRouter<width, experts, 2>, gf::SwiGLU<width, hidden>>;
using Row = Eigen::Vector<float, width>;

template <int Order>
class EigenMoe {
 public:
  explicit EigenMoe(const Moe& moe) {
    const auto copy = [&](auto& matrix, const std::string& name) {
      const auto values = gf::get_parameter(moe, name + ".weight");
      std::copy(values.begin(), values.end(), matrix.template reshaped<Eigen::RowMajor>().begin());
    };
    copy(router_, "router");
    for (int expert = 0; expert < experts; ++expert) {
      const std::string name = "experts." + std::to_string(expert);
      copy(experts_[expert].gate, name + ".gate");
      copy(experts_[expert].up, name + ".up");
      copy(experts_[expert].down, name + ".down");
    }
  }

  [[gnu::noinline]] void forward(const Row& in, Row& out) const {
    Eigen::Vector<float, experts> logits = router_ * in;
    int chosen[2];
    const float best = logits.maxCoeff(&chosen[0]);
    logits[chosen[0]] = -INFINITY;
    const float share = 1 / (1 + std::exp(logits.maxCoeff(&chosen[1]) - best));
    out.setZero();
    for (int slot = 0; slot < 2; ++slot) {
      const Expert& expert = experts_[chosen[slot]];
      const Eigen::Array<float, hidden, 1> gate = expert.gate * in;
      const Eigen::Array<float, hidden, 1> up = expert.up * in;
      const Eigen::Vector<float, hidden> values = gate / (1 + (-gate).exp()) * up * (slot == 0 ? share : 1 - share);
      out.noalias() += expert.down * values;
    }
  }

 private:
  struct Expert {
    Eigen::Matrix<float, hidden, width, Order> gate;
    Eigen::Matrix<float, hidden, width, Order> up;
    Eigen::Matrix<float, width, hidden, Order> down;
  };

  Eigen::Matrix<float, experts, width, Order> router_;
  Expert experts_[experts];
};

/// Nanoseconds a row. The last pass leaves its results in `out`.
template <class Forward>
double time_rows(const std::vector<Row>& in, std::vector<Row>& out, Forward forward) {
  constexpr std::size_t passes = 200;
  const auto start = std::chrono::steady_clock::now();
  for (std::size_t at = 0; at < passes * in.size(); ++at) forward(in[at % in.size()], out[at % in.size()]);
  const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
  return time.count() / static_cast<double>(passes * in.size());
}

double median(std::vector<double>& values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

int main() {
  Moe moe;
  gf::seed(moe, 1);
  gf::Session session{moe, {.chunk = 1, .threads = 1}};
  const auto by_columns = std::make_unique<EigenMoe<Eigen::ColMajor>>(moe);
  const auto by_rows = std::make_unique<EigenMoe<Eigen::RowMajor>>(moe);

  std::vector<Row> in(128);  // unlike, so that routing is spread
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  for (Row& row : in) std::generate(row.begin(), row.end(), [&] { return normal(random); });
  std::vector<Row> found(in.size());
  std::vector<Row> expected(in.size());

  std::vector<double> ours;
  std::vector<double> theirs;
  std::vector<double> ratios;
  for (int round = 0; round < 15; ++round) {
    ours.push_back(time_rows(in, found, [&](const Row& x, Row& y) {
      session.forward_into(gf::Input<width>(x.data(), 1), gf::Output<width>(y.data(), 1));
    }));
    theirs.push_back(std::min(time_rows(in, expected, [&](const Row& x, Row& y) { by_columns->forward(x, y); }),
                              time_rows(in, expected, [&](const Row& x, Row& y) { by_rows->forward(x, y); })));
    ratios.push_back(theirs.back() / ours.back());
  }
  if (!std::ranges::equal(found, expected, [](const Row& a, const Row& b) { return a.isApprox(b, 1e-4F); })) {
    std::fputs("the two layers give different results\n", stderr);
    return 1;
  }
  const double ratio = median(ratios);
  std::printf("| gatefold, ns | Eigen, ns | Ratio |\n|---|---|---|\n| %.0f | %.0f | %.2f (%.2f to %.2f) |\n",
              median(ours), median(theirs), ratio, ratios.front(), ratios.back());
  return 0;
}
