// A layer whose type is chosen at run time.
#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <utility>

#include "../core/move_detector.hpp"
#include "forward.hpp"
#include "layer.hpp"
#include "walk.hpp"

namespace gatefold {

/// Holds any one `Layer` by value. With it the layers of a `Repeat` can differ as a checkpoint says: some dense and
/// some with experts, say. Its parameters have the names that they would have without it.
class AnyLayer {
 public:
  static constexpr std::size_t input_width = dynamic;
  static constexpr std::size_t output_width = dynamic;
  static constexpr Traits<AnyLayer> traits{.wanted_rows = true};  ///< as far as the layer's own allow

  /// Holds none. Using it then throws `InputError`.
  AnyLayer() = default;

  /// Takes a layer over.
  template <class L>
    requires(!std::same_as<L, AnyLayer> && Layer<L>)
  AnyLayer(L layer) : held_(new Holder<L>(std::move(layer))) {}

  /// Copies the layer.
  AnyLayer(const AnyLayer& other) : held_(other.held_ ? other.held_->copy() : nullptr) {}
  AnyLayer(AnyLayer&&) noexcept = default;  ///< moves it
  ~AnyLayer() = default;

  /// Replaces the layer.
  AnyLayer& operator=(AnyLayer other) noexcept {
    held_ = std::move(other.held_);
    moves_ = std::move(other.moves_);
    return *this;
  }

  /// The layer if it has that type, and otherwise null.
  template <Layer L>
  [[nodiscard]] L* as() {
    auto* holder = dynamic_cast<Holder<L>*>(held_.get());
    return holder != nullptr ? &holder->layer : nullptr;
  }

  /// Those of the layer.
  [[nodiscard]] Sizes sizes() const { return held().sizes(); }

  /// That of the layer.
  void forward(Input<dynamic> in, Output<dynamic> out, Pass pass) const { held().forward(in, out, pass); }

  /// @private
  void walk(detail::Walk& walk) const { held().walk(walk, moves_); }

 private:
  struct Held {
    Held() = default;
    Held(const Held&) = delete;
    Held& operator=(const Held&) = delete;
    virtual ~Held() = default;
    [[nodiscard]] virtual std::unique_ptr<Held> copy() const = 0;
    [[nodiscard]] virtual Sizes sizes() const = 0;
    virtual void forward(Input<dynamic>& in, Output<dynamic>& out, const Pass& pass) const = 0;
    virtual void walk(detail::Walk& walk, const detail::MoveDetector& moves) = 0;
  };

  // It is made with `new`, as `std::make_unique` would compile a `std::unique_ptr` for each type of layer.
  template <class L>
  struct Holder final : Held {
    L layer;

    explicit Holder(const L& given) : layer(given) {}
    explicit Holder(L&& given) : layer(std::move(given)) {}
    [[nodiscard]] std::unique_ptr<Held> copy() const override { return std::unique_ptr<Held>(new Holder(layer)); }
    [[nodiscard]] Sizes sizes() const override { return sizes_of(layer); }
    void forward(Input<dynamic>& in, Output<dynamic>& out, const Pass& pass) const override {
      forward_wanted(layer, in, out, pass);
    }
    void walk(detail::Walk& walk, const detail::MoveDetector& moves) override { walk.add_held(layer, moves); }
  };

  [[nodiscard]] Held& held() const {
    if (!held_) fail<InputError>("an AnyLayer holds no layer");
    return *held_;
  }

  std::unique_ptr<Held> held_;
  detail::MoveDetector moves_;
};

}  // namespace gatefold
