// One token through a small MoE layer on one thread, beside the same layer in fixed-size Eigen. It prints Markdown.
#include <Eigen/Core>
#include <algorithm>
#include <gatefold/gatefold.hpp>
#include <memory>
#include <string>

#include "row_timing.hpp"

namespace gf = gatefold;

namespace {

template <int Width, int Hidden, int Experts, int Order>
class EigenMoe {
 public:
  explicit EigenMoe(const auto& moe) {
    const auto copy = [&](auto& matrix, const std::string& name) {
      const auto values = gf::get_parameter(moe, name + ".weight");
      for (int at = 0; at < matrix.size(); ++at) matrix(at / matrix.cols(), at % matrix.cols()) = values.data()[at];
    };
    copy(router_, "router");
    for (int expert = 0; expert < Experts; ++expert) {
      const std::string name = "experts." + std::to_string(expert);
      copy(experts_[expert].gate, name + ".gate");
      copy(experts_[expert].up, name + ".up");
      copy(experts_[expert].down, name + ".down");
    }
  }

  // NOLINTNEXTLINE(readability-non-const-parameter): the map writes through it
  void forward(const float* x, float* y) const {
    const Eigen::Map<const Eigen::Vector<float, Width>, Eigen::Aligned64> in(x);
    Eigen::Map<Eigen::Vector<float, Width>, Eigen::Aligned64> out(y);
    Eigen::Vector<float, Experts> logits = router_ * in;
    int chosen[2];
    const float best = logits.maxCoeff(&chosen[0]);
    logits[chosen[0]] = -INFINITY;
    const float share = 1 / (1 + std::exp(logits.maxCoeff(&chosen[1]) - best));
    out.setZero();
    for (int slot = 0; slot < 2; ++slot) {
      const Expert& expert = experts_[chosen[slot]];
      const Eigen::Array<float, Hidden, 1> gate = expert.gate * in;
      const Eigen::Array<float, Hidden, 1> up = expert.up * in;
      const Eigen::Vector<float, Hidden> values = gate / (1 + (-gate).exp()) * up * (slot == 0 ? share : 1 - share);
      out.noalias() += expert.down * values;
    }
  }

 private:
  struct Expert {
    Eigen::Matrix<float, Hidden, Width, Order> gate;
    Eigen::Matrix<float, Hidden, Width, Order> up;
    Eigen::Matrix<float, Width, Hidden, Order> down;
  };

  Eigen::Matrix<float, Experts, Width, Order> router_;
  Expert experts_[Experts];
};

template <class Peer>
row_timing::Contender peer(const auto& moe) {
  return row_timing::contender([own = std::make_shared<Peer>(moe)](const float* x, float* y) { own->forward(x, y); });
}

template <int Width, int Hidden, int Experts>
void compare() {
  gf::MoE<gf::TopKRouter<Width, Experts, 2>, gf::SwiGLU<Width, Hidden>> moe;
  gf::seed(moe, 1);
  gf::Session session{moe, {.chunk = 1, .threads = 1}};
  const auto ours = row_timing::through(session);
  row_timing::compare(
      "width " + std::to_string(Width) + ", hidden " + std::to_string(Hidden) + ", 2 of " + std::to_string(Experts),
      row_timing::contender(ours),
      {peer<EigenMoe<Width, Hidden, Experts, Eigen::ColMajor>>(moe),
       peer<EigenMoe<Width, Hidden, Experts, Eigen::RowMajor>>(moe)},
      ours);
}

}  // namespace

int main() {
  row_timing::print_heading("Eigen");
  compare<8, 16, 8>();
  compare<16, 16, 8>();
  compare<16, 32, 4>();
  compare<32, 16, 4>();
  compare<32, 64, 8>();
  compare<64, 128, 8>();
  return 0;
}
