// A number that knows whether the caller has set it.
#pragma once

namespace gatefold {

/// A number that you may leave unset, so that a checkpoint can supply it. Assign to it and read it as a plain `T`.
template <class T>
class Defaulted {
 public:
  /// It is set to that value.
  constexpr Defaulted(T value) : value_(value) {}

  /// It is not set, and reads as `fallback`.
  static constexpr Defaulted unset(T fallback) {
    Defaulted number(fallback);
    number.is_set_ = false;
    return number;
  }

  /// The value.
  constexpr operator T() const { return value_; }

  /// Whether it was given a value.
  [[nodiscard]] constexpr bool is_set() const { return is_set_; }

  /// Adds to the value, which sets it.
  constexpr Defaulted& operator+=(T more) { return *this = value_ + more; }

  /// Multiplies the value, which sets it.
  constexpr Defaulted& operator*=(T factor) { return *this = value_ * factor; }

 private:
  T value_;
  bool is_set_ = true;
};

}  // namespace gatefold
