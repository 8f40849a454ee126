// A stack of ours as RTNeural's compile-time model, with the same weights.
#pragma once

#include <RTNeural/RTNeural.h>

#include <algorithm>
#include <cstddef>
#include <gatefold/gatefold.hpp>
#include <memory>
#include <string>
#include <utility>

#include "row_timing.hpp"

namespace rtneural_peer {

namespace gf = gatefold;
namespace torch = RTNeural::torch_helpers;

template <class Ours>
struct Peer;

template <std::size_t In, std::size_t Out>
struct Peer<gf::Linear<In, Out>> {
  using Layer = RTNeural::DenseT<float, In, Out>;
  static void load(const nlohmann::json& state, Layer& layer) { torch::loadDense<float>(state, "", layer); }
};

template <std::size_t Width>
struct Peer<gf::Tanh<Width>> {
  using Layer = RTNeural::TanhActivationT<float, Width>;
  static void load(const nlohmann::json& /*state*/, Layer& /*layer*/) {}
};

template <std::size_t In, std::size_t Out, std::size_t Taps, std::size_t Dilation>
struct Peer<gf::CausalConv1d<In, Out, Taps, Dilation>> {
  using Layer = RTNeural::Conv1DT<float, In, Out, Taps, Dilation>;
  static void load(const nlohmann::json& state, Layer& layer) { torch::loadConv1D<float>(state, "", layer); }
};

template <std::size_t In, std::size_t Width>
struct Peer<gf::GRU<In, Width>> {
  using Layer = RTNeural::GRULayerT<float, In, Width>;
  static void load(const nlohmann::json& state, Layer& layer) { torch::loadGRU<float>(state, "", layer); }
};

template <std::size_t In, std::size_t Width>
struct Peer<gf::LSTM<In, Width>> {
  using Layer = RTNeural::LSTMLayerT<float, In, Width>;
  static void load(const nlohmann::json& state, Layer& layer) { torch::loadLSTM<float>(state, "", layer); }
};

/// The values from `at` on, as nested lists.
inline nlohmann::json nested(const float*& at, std::span<const std::size_t> shape) {
  if (shape.empty()) return *at++;
  nlohmann::json list;
  while (list.size() < shape.front()) list.push_back(nested(at, shape.subspan(1)));
  return list;
}

nlohmann::json state_dict(const auto& layer) {
  nlohmann::json state;
  for (const gf::ParameterInfo& parameter : gf::list_parameters(layer)) {
    const auto values = gf::get_parameter(layer, parameter.name);
    const float* first = values.data();
    state[parameter.name] = nested(first, parameter.shape);
  }
  return state;
}

template <class... Layers>
row_timing::Contender of(const gf::Stack<Layers...>& ours) {
  constexpr std::size_t outputs = gf::Stack<Layers...>::output_width;
  using Model = RTNeural::ModelT<float, gf::Stack<Layers...>::input_width, outputs, typename Peer<Layers>::Layer...>;
  const auto model = std::make_shared<Model>();
  [&]<std::size_t... Index>(std::index_sequence<Index...>) {
    (Peer<Layers>::load(state_dict(ours.template get<Index>()), model->template get<Index>()), ...);
  }(std::index_sequence_for<Layers...>());
  model->reset();
  return row_timing::contender([model](const float* x, float* y) {
    model->forward(x);
    std::copy_n(model->getOutputs(), outputs, y);
  });
}

}  // namespace rtneural_peer
