// PyTorch's recurrent layers, GRU and LSTM, under its names for their parameters.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include "../module/layer.hpp"
#include "functional/fixed_rows.hpp"
#include "functional/linear.hpp"

namespace gatefold {

/// The gated recurrent unit.
struct GRUCell {
  static constexpr std::string_view kind = "GRU";  ///< as in `Traits`
  static constexpr std::size_t gates = 3;          ///< reset, update and new
  static constexpr std::size_t carried = 1;        ///< h

  /// The next state, from each gate's share of the input's product `x` and of the state's product `h`.
  template <class Row>
  static std::array<Row, 1> next(const std::array<Row, 3>& x, const std::array<Row, 3>& h,
                                 const std::array<Row, 1>& old) {
    const Row reset = gate_sigmoid(x[0] + h[0]);
    const Row update = gate_sigmoid(x[1] + h[1]);
    const Row fresh = tanh(x[2] + reset * h[2]);
    return {flush_tiny((1 - update) * fresh + update * old[0])};
  }
};

/// Long short-term memory.
struct LSTMCell {
  static constexpr std::string_view kind = "LSTM";  ///< as in `Traits`
  static constexpr std::size_t gates = 4;           ///< input, forget, cell and output
  static constexpr std::size_t carried = 2;         ///< h and c

  /// As in `GRUCell`.
  template <class Row>
  static std::array<Row, 2> next(const std::array<Row, 4>& x, const std::array<Row, 4>& h,
                                 const std::array<Row, 2>& old) {
    const Row cell = gate_sigmoid(x[1] + h[1]) * old[1] + gate_sigmoid(x[0] + h[0]) * tanh(x[2] + h[2]);
    return {gate_sigmoid(x[3] + h[3]) * tanh(cell), flush_tiny(cell)};
  }
};

/// `Layers` recurrent layers of a cell, from PyTorch's layer `First` on. The output is the first row that the cell
/// carries. Parameters of layer 0: `weight_ih_l0` (gates · Width, In), `weight_hh_l0` (gates · Width, Width), and
/// optionally `bias_ih_l0` and `bias_hh_l0`.
template <class Cell, std::size_t In, std::size_t Width, std::size_t Layers = 1, std::size_t First = 0>
class Recurrent : public Counted<Recurrent<Cell, In, Width, Layers, First>> {
  static_assert(Layers > 0 && Layers <= 10 - First, "gatefold: a recurrent module has from 1 to 10 layers");
  static constexpr std::size_t gate_width = size_product(Cell::gates, Width);
  using Rest = std::conditional_t<Layers == 1, NoLayer, Recurrent<Cell, Width, Width, Layers - 1, First + 1>>;

 public:
  static constexpr std::size_t input_width = In;
  static constexpr std::size_t output_width = Width;
  static constexpr Traits<Recurrent> traits{.kind = Cell::kind, .step = gate_width <= max_fixed_width};

  /// What the cell carries, which starts as zeros.
  struct State {
    Tensor<float, Cell::carried, Width> carried;  ///< h, and in an LSTM c
  };

  Recurrent() = default;

  /// With the sizes that are dynamic.
  Recurrent(std::size_t inputs, std::size_t width)
      : input_weight_(Cell::gates * width, inputs), state_weight_(Cell::gates * width, width) {
    if constexpr (Layers > 1) rest_ = Rest(width, width);
  }

  static constexpr void visit(auto& visitor) {
    const auto gates = [](const Recurrent& self) { return self.state_weight_.rows(); };
    visitor(names[0].data(), &Recurrent::input_weight_);
    visitor(names[1].data(), &Recurrent::state_weight_);
    visitor(names[2].data(), &Recurrent::input_bias_, gates);
    visitor(names[3].data(), &Recurrent::state_bias_, gates);
    visitor("", &Recurrent::rest_);
  }

  [[nodiscard]] Sizes sizes() const { return {input_weight_.columns(), state_weight_.columns()}; }

  /// Zeros.
  [[nodiscard]] State initial_state() const {
    return {Tensor<float, Cell::carried, Width>(std::array{Cell::carried, sizes().output_width})};
  }

  /// Throws `MismatchError` if the matrices are those of another cell.
  void plan(Plan& plan) const {
    const std::size_t gates = Cell::gates * sizes().output_width;
    if (input_weight_.rows() != gates || state_weight_.rows() != gates)
      fail<MismatchError>("a ", Cell::kind, " of the width ", sizes().output_width, " needs matrices of ", gates,
                          " rows");
    plan.take_rows(gates);
    plan.take<float>(gates);
    plan.take_output(*this);
  }

  /// The input's product for all rows at once, and then row by row.
  void forward(Input<In> x, Output<Width> y, Pass pass) const {
    const std::size_t width = sizes().output_width;
    const std::size_t count = checked_rows(x, y);
    if (y.shape()[1] != width) fail<MismatchError>("a ", Cell::kind, " gives ", width, " values, not ", y.shape()[1]);
    auto out = Layers == 1 ? y : pass.take_rows<Width>(count, width);
    const RowSpan<float> from_x = pass.take_rows<gate_width>(count, Cell::gates * width);
    const RowSpan<float> from_h = pass.take_rows<gate_width>(1, Cell::gates * width);
    linear(x, input_weight_.ref(input_bias_), from_x, pass);
    for (auto [rows, state] : pass.sequences(*this)) {
      const RowSpan<float> carried = state.carried;
      for (std::size_t t = rows.first; t < rows.first + rows.count; ++t) {
        linear(carried.row(0), state_weight_.ref(state_bias_), from_h, pass);
        advance_in_pieces({from_x[t].data(), Cell::gates, width}, {from_h.data, Cell::gates, width}, carried);
        std::ranges::copy(carried[0], out.data() + t * width);
      }
    }
    if constexpr (Layers > 1) rest_.forward(out, y, pass);
  }

  /// See `Traits::step`.
  FixedRow<Width> step(const FixedRow<In>& x, Step& step) const {
    const RowSpan<float> carried(step.state(*this).carried.data(), Cell::carried, Width);
    const auto old = pieces<Width, Cell::carried>(carried, 0, Width);
    const auto now = Cell::next(split<Cell::gates>(linear(x, input_weight_, input_bias_, step)),
                                split<Cell::gates>(linear(old[0], state_weight_, state_bias_, step)), old);
    for (std::size_t row = 0; row < Cell::carried; ++row) now[row].copy_to(carried[row]);
    if constexpr (Layers > 1) {
      return rest_.step(now[0], step);
    } else {
      return now[0];
    }
  }

 private:
  /// The stem of a parameter's name, and the layer's number.
  static constexpr auto names = [] {
    std::array<std::array<char, 16>, 4> all{{{"weight_ih_l"}, {"weight_hh_l"}, {"bias_ih_l"}, {"bias_hh_l"}}};
    for (auto& name : all) name[std::string_view(name.data()).size()] = '0' + First;
    return all;
  }();

  /// `size` values of each row, from `first` on.
  template <std::size_t Piece, std::size_t Rows>
  static std::array<FixedRow<Piece>, Rows> pieces(RowSpan<const float> rows, std::size_t first, std::size_t size) {
    return [&]<std::size_t... Row>(std::index_sequence<Row...>) {
      return std::array{FixedRow<Piece>(rows[Row].subspan(first, size))...};
    }(std::make_index_sequence<Rows>());
  }

  [[gnu::flatten]] static void advance_in_pieces(RowSpan<const float> x, RowSpan<const float> h,
                                                 RowSpan<float> carried) {
    constexpr std::size_t piece = 16;
    for (std::size_t first = 0; first < carried.width; first += piece) {
      const std::size_t size = std::min(piece, carried.width - first);
      const auto now =
          Cell::next(pieces<piece, Cell::gates>(x, first, size), pieces<piece, Cell::gates>(h, first, size),
                     pieces<piece, Cell::carried>(carried, first, size));
      for (std::size_t row = 0; row < Cell::carried; ++row) now[row].copy_to(carried[row].subspan(first, size));
    }
  }

  Matrix<gate_width, In> input_weight_;
  Matrix<gate_width, Width> state_weight_;
  std::optional<Tensor<float, gate_width>> input_bias_;
  std::optional<Tensor<float, gate_width>> state_bias_;
  Rest rest_;
};

/// PyTorch's `nn.GRU(In, Width, Layers)`.
template <std::size_t In, std::size_t Width, std::size_t Layers = 1>
using GRU = Recurrent<GRUCell, In, Width, Layers>;

/// PyTorch's `nn.LSTM(In, Width, Layers)`.
template <std::size_t In, std::size_t Width, std::size_t Layers = 1>
using LSTM = Recurrent<LSTMCell, In, Width, Layers>;

}  // namespace gatefold
