// The recurrent mixers against their formulas in f64.
#include <doctest/doctest.h>

#include <gatefold/gatefold.hpp>
#include <gatefold/profile.hpp>

#include "support/allocations.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

// The value heads take two panels of the memory, and the second is partly filled.
constexpr MixerHeads odd_heads{.key = 2, .value = 6, .key_width = 19, .value_width = 41};
constexpr std::size_t width = 12;
constexpr std::size_t length = 70;

/// The parts of a layer, in f64, for `length` rows.
struct Formulas {
  std::function<Doubles(const std::string&)> parameter;
  Doubles x;

  [[nodiscard]] Doubles linear(const std::string& name, const Doubles& rows) const {
    return product(rows, parameter(name + ".weight"), rows.size() / length);
  }

  [[nodiscard]] Doubles conv(const std::string& name, const Doubles& rows) const {
    const Doubles taps = parameter(name + ".weight");
    const std::size_t channels = rows.size() / length;
    Doubles out(rows.size());
    for (std::size_t at = 0; at < rows.size(); ++at) {
      for (std::size_t back = 0; back < taps.size() && back <= at; back += channels)
        out[at] += taps[taps.size() - channels - back + at % channels] * rows[at - back];
    }
    return out;
  }

  [[nodiscard]] Doubles convolved(const std::string& part, const std::string& name) const {
    Doubles rows = conv(name, linear(part, x));
    for (double& value : rows) value = test::silu(value);
    return rows;
  }

  [[nodiscard]] Doubles steps() const {
    Doubles all = linear("steps", x);
    const Doubles bias = parameter("step_bias");
    for (std::size_t at = 0; at < all.size(); ++at) all[at] = std::log1p(std::exp(all[at] + bias[at % bias.size()]));
    return all;
  }

  /// Sᵀ q for each token and head.
  [[nodiscard]] Doubles recurrence(const Doubles& q, const Doubles& k, const Doubles& v, const Doubles& strengths,
                                   bool delta) const {
    const auto [keys, heads, rows, columns] = odd_heads;
    const Doubles step = steps();
    const Doubles rates = parameter("log_rates");
    Doubles out(v.size());
    for (std::size_t channel = 0; channel < heads * columns; ++channel) {
      const std::size_t head = channel / columns;
      Doubles s(rows);
      for (std::size_t t = 0; t < length; ++t) {
        const std::size_t first = (t * keys + head / (heads / keys)) * rows;
        double written = v[t * heads * columns + channel];
        for (std::size_t i = 0; i < rows; ++i) {
          s[i] *= std::exp(-std::exp(rates[head]) * step[t * heads + head]);
          if (delta) written -= s[i] * k[first + i];
        }
        for (std::size_t i = 0; i < rows; ++i) {
          s[i] += strengths[t * heads + head] * k[first + i] * written;
          out[t * heads * columns + channel] += s[i] * q[first + i];
        }
      }
    }
    return out;
  }

  [[nodiscard]] Doubles gated(Doubles rows) const {
    const Doubles gates = linear("gates", x);
    for (std::size_t at = 0; at < rows.size(); ++at) rows[at] *= test::silu(gates[at]);
    return rows;
  }
};

Doubles delta_rule_of(const Formulas& f) {
  const auto size = static_cast<double>(odd_heads.key_width);
  const auto unit = [&](const Doubles& rows, double scale) {
    return rms_norm_of(rows, Doubles(odd_heads.key_width, scale / std::sqrt(size)), 1e-6 / size);
  };
  Doubles strengths = f.linear("strengths", f.x);
  for (double& value : strengths) value = 1 / (1 + std::exp(-value));
  const Doubles read =
      f.recurrence(unit(f.convolved("queries", "query_conv"), 1 / std::sqrt(size)),
                   unit(f.convolved("keys", "key_conv"), 1), f.convolved("values", "value_conv"), strengths, true);
  return f.linear("out", f.gated(rms_norm_of(read, f.parameter("norm.weight"), 1e-6)));
}

Doubles mamba_of(const Formulas& f) {
  const Doubles v = f.convolved("values", "value_conv");
  Doubles read =
      f.recurrence(f.convolved("queries", "query_conv"), f.convolved("keys", "key_conv"), v, f.steps(), false);
  const Doubles skips = f.parameter("skips");
  for (std::size_t at = 0; at < v.size(); ++at) read[at] += skips[at / odd_heads.value_width % odd_heads.value] * v[at];
  const Doubles weight = f.parameter("norm.weight");
  read = rms_norm_of(f.gated(read), Doubles(weight.size() / odd_heads.key, 1), 1e-6);
  for (std::size_t at = 0; at < read.size(); ++at) read[at] *= weight[at % weight.size()];
  return f.linear("out", read);
}

Doubles short_conv_of(const Formulas& f) {
  const auto times = [&](Doubles rows, const char* gate) {
    for (std::size_t at = 0; const double factor : f.linear(gate, f.x)) rows[at++] *= factor;
    return rows;
  };
  return f.linear("out", times(f.conv("conv", times(f.linear("values", f.x), "input_gates")), "output_gates"));
}

template <class Mixer>
void check_mixer(Doubles (*formula)(const Formulas&)) {
  Mixer mixer;
  seed(mixer, 3);
  if constexpr (requires { mixer.log_rates; }) {
    for (float rate = 1; float& value : mixer.log_rates) value = rate--;  // the last heads remember every row
  }
  const std::vector<float> values = noise(length * width, 4);
  const Input<width> x(values.data(), length);
  const Doubles expected =
      formula({[&](const std::string& name) { return doubles(get_parameter(mixer, name)); }, doubles(values)});
  for (const std::string_view path : simd_paths()) {
    INFO(path);
    const auto whole = Session(mixer, {.threads = 3, .simd = std::string(path)}).forward_all(x);
    CHECK(error_of(whole, expected) < f32_error);
    for (const std::size_t chunk : {1U, 2U, 33U})
      CHECK(same_bits(Session(mixer, {.chunk = chunk, .threads = 1, .simd = std::string(path)}).forward_all(x), whole));
  }
  Session session(mixer);
  Tensor<float, dynamic, width> y(length);
  const std::size_t before = allocations();
  session.forward_into(x, y);
  CHECK(allocations() == before);
}

}  // namespace

TEST_CASE("each mixer follows its formula on every path, with the same bits in any chunks") {
  check_mixer<GatedDeltaNet<width, odd_heads>>(delta_rule_of);
  check_mixer<Mamba2<width, odd_heads, 2>>(mamba_of);
  check_mixer<GatedShortConv<width>>(short_conv_of);
}

TEST_CASE("Mamba2 refuses limits of its steps that leave no room") {
  const std::vector<float> values = noise(width, 4);
  Mamba2<width, odd_heads, 2> mamba;
  seed(mamba, 3);
  mamba.min_step = 2;
  mamba.max_step = 1;
  CHECK_REFUSED(InputError, "steps cannot be from", Session(mamba).forward_all(Input<width>(values.data(), 1)));
}

TEST_CASE("a mixer's cost includes the work on its memory, and does not depend on the context") {
  constexpr MixerHeads heads{1, 2, 3, 4};
  constexpr std::size_t memory = heads.value * heads.key_width * heads.value_width;
  using Mamba = Mamba2<8, heads>;
  using Delta = GatedDeltaNet<8, heads>;
  static_assert(cost_of<Mamba>(Format::f32, 1000).operations == 2 * Mamba::parameters + 5 * memory);
  static_assert(cost_of<Delta>(Format::f32, 1000).operations == 2 * Delta::parameters + 7 * memory);
  GatedDeltaNet<dynamic, MixerHeads{dynamic, dynamic, dynamic, dynamic}, dynamic> open(8, heads, 4);
  seed(open, 1);
  CHECK(cost_of(open, 1000) == cost_of<Delta>());
}
