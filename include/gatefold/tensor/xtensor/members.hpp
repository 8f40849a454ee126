// The members that `BasicTensor` and `StridedView` both have.
#pragma once

#include <utility>

#include "lifetime.hpp"

// In a namespace of its own, since a base's namespace is searched for every function that is called with a tensor.
namespace gatefold::detail::bases {

/// `Types` is the `xt::xcontainer_inner_types` of the class that derives from it.
template <class Types>
class TensorMembers {
 public:
  TensorMembers& operator=(const TensorMembers&) = delete;

 protected:
  using Shape = typename Types::shape_type;
  using Strides = typename Types::strides_type;
  using Storage = typename Types::storage_type;

  TensorMembers() = default;
  explicit TensorMembers(Storage storage) : storage_(std::move(storage)) {}
  TensorMembers(const TensorMembers&) = default;

  TensorMembers(TensorMembers&& other) noexcept
      : storage_(std::exchange(other.storage_, Storage())),
        shape_(std::exchange(other.shape_, Shape{})),
        strides_(other.strides_),
        backstrides_(other.backstrides_),
        origin_(std::move(other.origin_)) {}

  ~TensorMembers() = default;

  void take_place_of(TensorMembers& other) noexcept {
    std::swap(storage_, other.storage_);
    std::swap(shape_, other.shape_);
    std::swap(strides_, other.strides_);
    std::swap(backstrides_, other.backstrides_);
    origin_ = other.origin_;
  }

  // What xtensor's base classes call.
  Storage& storage_impl() noexcept { return storage_; }
  [[nodiscard]] const Storage& storage_impl() const noexcept { return storage_; }
  [[nodiscard]] const Shape& shape_impl() const noexcept { return shape_; }
  [[nodiscard]] const Strides& strides_impl() const noexcept { return strides_; }
  [[nodiscard]] const Strides& backstrides_impl() const noexcept { return backstrides_; }

  // NOLINTBEGIN(readability-identifier-naming): they are the private members of both classes
  Storage storage_;
  Shape shape_{};
  Strides strides_{};
  Strides backstrides_{};
  ViewOrigin origin_;
  // NOLINTEND(readability-identifier-naming)
};

}  // namespace gatefold::detail::bases
