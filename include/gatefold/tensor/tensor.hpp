// Tensors and views whose shape is part of their type, and which are xtensor expressions.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <limits>
#include <memory>
#include <ranges>
#include <type_traits>
#include <utility>
#include <xtensor/containers/xbuffer_adaptor.hpp>
#include <xtensor/containers/xtensor.hpp>
#include <xtensor/core/xnoalias.hpp>

#include "../core/error.hpp"
#include "half.hpp"
#include "shape.hpp"
#include "xtensor/assign.hpp"
#include "xtensor/broadcast.hpp"
#include "xtensor/evaluated.hpp"
#include "xtensor/expression.hpp"
#include "xtensor/lazy_views.hpp"
#include "xtensor/lifetime.hpp"
#include "xtensor/members.hpp"
#include "xtensor/reshape.hpp"

/// @cond
template <bool Owns, class T, std::size_t... Extents>
struct xt::xcontainer_inner_types<gatefold::BasicTensor<Owns, T, Extents...>> {
  // The standard allocator keeps xtensor from assuming alignment, and the type the same with XTENSOR_USE_XSIMD.
  using Allocator = std::allocator<std::remove_const_t<T>>;
  using storage_type = std::conditional_t<Owns, xt::uvector<std::remove_const_t<T>, Allocator>,
                                          xt::xbuffer_adaptor<T*, xt::no_ownership, Allocator>>;
  using reference = T&;
  using const_reference = const T&;
  using size_type = std::size_t;
  using shape_type = std::array<std::size_t, sizeof...(Extents)>;
  using strides_type = std::array<std::ptrdiff_t, sizeof...(Extents)>;
  using backstrides_type = strides_type;
  using inner_shape_type = shape_type;
  using inner_strides_type = strides_type;
  using inner_backstrides_type = strides_type;
  using temporary_type = xt::xtensor_container<gatefold::detail::OurStorage<std::remove_const_t<T>>, sizeof...(Extents),
                                               xt::layout_type::row_major>;
  static constexpr xt::layout_type layout = xt::layout_type::row_major;
};

template <bool Owns, class T, std::size_t... Extents>
struct xt::xiterable_inner_types<gatefold::BasicTensor<Owns, T, Extents...>>
    : xt::xcontainer_iterable_types<gatefold::BasicTensor<Owns, T, Extents...>> {};
/// @endcond

namespace gatefold {

/// Owns row-major values on the heap. Each extent is a number or `dynamic`. It is an xtensor expression, and can be
/// made from or assigned any other of a shape that fits.
template <class T, std::size_t... Extents>
using Tensor = BasicTensor<true, T, Extents...>;

/// Refers to row-major values that something else owns: a `Tensor`, an xtensor container or a plain range. It is an
/// xtensor expression. Assigning to it writes those values. A view of a temporary keeps that alive.
template <class T, std::size_t... Extents>
using View = BasicTensor<false, T, Extents...>;

/// Any number of rows to read.
template <std::size_t Width>
using Input = View<const float, dynamic, Width>;

/// Any number of rows to write.
template <std::size_t Width>
using Output = View<float, dynamic, Width>;

/// The one class behind `Tensor` and `View`. It also has the members of xtensor's containers, such as `shape`, `size`,
/// `data`, `fill`, iterators and `operator()`.
template <bool Owns, class T, std::size_t... Extents>
class BasicTensor : public xt::xcontainer<BasicTensor<Owns, T, Extents...>>,
                    public xt::xview_semantic<BasicTensor<Owns, T, Extents...>>,
                    public detail::bases::TensorMembers<xt::xcontainer_inner_types<BasicTensor<Owns, T, Extents...>>> {
  using Container = xt::xcontainer<BasicTensor>;
  using Semantic = xt::xview_semantic<BasicTensor>;
  using Types = xt::xcontainer_inner_types<BasicTensor>;
  using Shape = typename Types::shape_type;
  using Members = detail::bases::TensorMembers<Types>;
  using Storage = typename Types::storage_type;

  static constexpr std::size_t dynamic_rank = (std::size_t{Extents == dynamic} + ...);

 public:
  /// @cond
  using expression_tag = xt::xtensor_expression_tag;
  using temporary_type = typename Types::temporary_type;
  /// @endcond

  static constexpr std::size_t rank = sizeof...(Extents);  ///< the number of axes
  static constexpr Shape extents{Extents...};              ///< as given

  /// Zeros, with every dynamic extent 0.
  BasicTensor()
    requires Owns
      : BasicTensor(Shape{(Extents == dynamic ? 0 : Extents)...}) {}

  /// Zeros. Takes the dynamic extents.
  template <std::integral... Sizes>
    requires(Owns && sizeof...(Sizes) == dynamic_rank && dynamic_rank > 0)
  explicit BasicTensor(Sizes... sizes) : BasicTensor(completed(sizes...)) {}

  /// Zeros. Takes all extents.
  explicit BasicTensor(const Shape& shape)
    requires Owns
      : Members(Storage(count(shape), T{})) {
    detail::check_shape("tensor", extents, shape);
    set_shape(shape);
  }

  /// The values written out, as in `{{1, 2}, {3, 4}}`.
  BasicTensor(xt::nested_initializer_list_t<std::remove_const_t<T>, rank> values)
    requires Owns
      : BasicTensor(evaluated(values)) {}

  /// The same for whole numbers. Throws `InputError` for a single one, since `{3}` could mean the size or the value.
  template <std::integral Whole>
    requires(Owns && rank == 1 && dynamic_rank == 1 && detail::Real<T>)
  BasicTensor(std::initializer_list<Whole> values) : BasicTensor(values.size()) {
    if (values.size() == 1) {
      const auto number = +*values.begin();
      fail<InputError>("a tensor made from {", number, "} is ambiguous: write (", number, ") for that many zeros, or {",
                       number, ".0} for one value");
    }
    std::ranges::transform(values, this->data(), [](Whole value) { return static_cast<T>(value); });
  }

  /// A copy of an expression.
  template <detail::Expression E>
    requires Owns
  BasicTensor(const E& values) : BasicTensor(shape_of(values)) {
    detail::write_values(values, *this);
  }

  /// A view of the memory at `data`. Takes the dynamic extents.
  template <std::integral... Sizes>
    requires(!Owns && sizeof...(Sizes) == dynamic_rank)
  explicit BasicTensor(T* data, Sizes... sizes) : BasicTensor(data, completed(sizes...)) {}

  /// A view of the memory at `data`. Takes all extents.
  BasicTensor(T* data, const Shape& shape)
    requires(!Owns)
      : Members(Storage(data, count(shape))) {
    detail::check_shape("view", extents, shape);
    set_shape(shape);
  }

  /// @private
  BasicTensor(T* data, const Shape& shape, std::shared_ptr<const void> owner)
    requires(!Owns)
      : BasicTensor(data, shape) {
    this->origin_.owner = std::move(owner);
  }

  /// A view of a tensor or of an xtensor container, without a copy.
  template <class E>
    requires(!Owns && !std::same_as<std::remove_cvref_t<E>, BasicTensor> &&
             detail::Stored<std::remove_reference_t<E>, T>)
  BasicTensor(E&& values) : BasicTensor(view_of(std::forward<E>(values))) {}

  /// A view of a plain range, such as a `std::vector`. One extent may be dynamic, and follows from the size.
  template <std::ranges::contiguous_range Range>
    requires(!Owns && dynamic_rank <= 1 && !detail::Expression<Range> &&
             std::same_as<std::ranges::range_value_t<Range>, std::remove_const_t<T>> &&
             std::convertible_to<decltype(std::ranges::data(std::declval<Range&>())), T*>)
  BasicTensor(Range&& values) : BasicTensor(view_of(std::forward<Range>(values))) {}

  /// Of a view, another view of the same values.
  BasicTensor(const BasicTensor&) = default;

  /// A tensor or view that was moved from is empty.
  BasicTensor(BasicTensor&& other) noexcept : Members(std::move(other)) {}

  ~BasicTensor() = default;

  /// Copies the values.
  BasicTensor& operator=(const BasicTensor& other)
    requires Owns
  {
    if (this != &other) operator= <BasicTensor>(other);
    return *this;
  }

  /// Takes the values, without a copy.
  BasicTensor& operator=(BasicTensor&& other) noexcept
    requires Owns
  {
    this->take_place_of(other);
    return *this;
  }

  /// Writes the values of `other`. A view that is read-only or was moved from refers to them instead, so `std::swap`
  /// and `std::sort` move views and write nothing. `view = std::move(other)` could mean either, and throws
  /// `InputError`.
  BasicTensor& operator=(BasicTensor other)  // by value, since only so a moved view differs from a temporary one
    requires(!Owns)
  {
    if constexpr (!std::is_const_v<T>) {
      if (this->origin_.assignment_writes(other.origin_, other.data() == this->data())) {
        operator= <BasicTensor>(other);
        return *this;
      }
    }
    this->take_place_of(other);
    return *this;
  }

  /// A tensor takes the shape of `values` where its own extents are dynamic. A view must have it already. While the
  /// shape stays, the values stay where they are, so views of them remain valid.
  template <detail::Expression E>
  BasicTensor& operator=(const E& values) {
    const Shape shape = shape_of(values);
    if constexpr (Owns) {
      if (shape != this->shape_) {
        *this = BasicTensor(values);
        return *this;
      }
    }
    detail::check_shape("assignment to a view", this->shape_, shape);
    write(values, false);
    return *this;
  }

  /// A view of `count` entries of the first axis, from `first` on. Throws `InputError` if they leave the tensor.
  /// A tensor that is about to end gives a copy.
  [[nodiscard]] auto slice(std::size_t first, std::size_t count) & { return part<false>(this->data(), first, count); }
  /// The same, to read.
  [[nodiscard]] auto slice(std::size_t first, std::size_t count) const& {
    return part<false>(this->data(), first, count);
  }
  /// The same, of a temporary.
  [[nodiscard]] auto slice(std::size_t first, std::size_t count) && { return part<Owns>(this->data(), first, count); }
  /// The same, of a constant temporary.
  [[nodiscard]] auto slice(std::size_t first, std::size_t count) const&& {
    return part<Owns>(this->data(), first, count);
  }

  /// A view of those rows.
  [[nodiscard]] auto slice(RowRange rows) & { return slice(rows.first, rows.count); }

  /// The same, to read.
  [[nodiscard]] auto slice(RowRange rows) const& { return slice(rows.first, rows.count); }

  /// The same, of a temporary.
  [[nodiscard]] auto slice(RowRange rows) && { return std::move(*this).slice(rows.first, rows.count); }

  /// @private
  [[nodiscard]] xt::layout_type layout() const noexcept { return xt::layout_type::row_major; }
  /// @private
  [[nodiscard]] bool is_contiguous() const noexcept { return true; }

  /// @cond
  // What `xt::noalias` and the compound assignments call.
  template <class E>
  BasicTensor& assign_xexpression(const xt::xexpression<E>& expression) {
    const E& values = expression.derived_cast();
    detail::check_broadcasts_to<BasicTensor, E>();
    if (!xt::broadcastable(detail::checked_shape(values), this->shape()))
      detail::check_shape("assignment", this->shape_, values.shape());
    write(values, true);
    return *this;
  }

  template <class E>
  BasicTensor& computed_assign(const xt::xexpression<E>& expression) {
    return assign_xexpression(expression);
  }

  // By value, since in `x /= x(0)` the scalar is among the values that change.
  template <class Scalar, class Operation>
  BasicTensor& scalar_computed_assign(Scalar scalar, Operation operation) {
    return Semantic::scalar_computed_assign(scalar, operation);
  }
  /// @endcond

 private:
  friend Container;
  friend Semantic;
  friend detail::Owners;
  template <bool, class, std::size_t...>
  friend class BasicTensor;

  struct Viewed {
    T* data;
    Shape shape;
    std::shared_ptr<const void> owner{};
  };

  explicit BasicTensor(Viewed viewed) : BasicTensor(viewed.data, viewed.shape, std::move(viewed.owner)) {}

  template <class Source>
  static Viewed view_of(Source&& source) {
    if constexpr (!detail::borrows_values<Source>) {
      const auto owner = std::make_shared<std::remove_cvref_t<Source>>(std::forward<Source>(source));
      const Viewed viewed = view_of(*owner);
      return {viewed.data, viewed.shape, owner};
    } else if constexpr (!detail::Expression<Source>) {
      return {std::ranges::data(source), shape_for(std::ranges::size(source))};
    } else {
      const Shape shape = shape_of(source);
      if (!detail::is_row_major(source))
        fail<MismatchError>("a view needs row-major values without gaps: copy them to a Tensor");
      return {source.data() + source.data_offset(), shape, detail::Owners::of(source)};
    }
  }

  template <class E>
  void write(const E& values, bool noalias) {
    static_assert(!std::is_const_v<T>, "gatefold: a view of const values, such as an Input, cannot be written to");
    if (!detail::reads_elsewhere(values, *this, noalias)) return detail::write_values(values, *this);
    BasicTensor<true, T, Extents...> copy(this->shape_);
    detail::write_values(values, copy);
    std::copy_n(copy.data(), copy.size(), this->data());
  }

  template <class... Sizes>
  static Shape completed(Sizes... sizes) {
    const std::array<std::size_t, dynamic_rank + 1> given{static_cast<std::size_t>(sizes)...};
    Shape shape = extents;
    for (std::size_t next = 0; std::size_t& extent : shape) {
      if (extent == dynamic) extent = given[next++];
    }
    return shape;
  }

  static Shape shape_for(std::size_t size) {
    constexpr std::size_t unit = ((Extents == dynamic ? 1 : Extents) * ...);
    const Shape shape{(Extents == dynamic ? size / unit : Extents)...};
    if (count(shape) != size) fail<MismatchError>(size, " values do not fill the shape ", detail::shape_text(extents));
    return shape;
  }

  template <class E>
  static Shape shape_of(const E& values) {
    if constexpr (detail::StaticShape<E>::known) {
      static_assert(rank == detail::StaticShape<E>::extents.size(), "gatefold: two ranks that must be equal differ");
      []<std::size_t... Axis>(std::index_sequence<Axis...>) {
        (static_cast<void>(detail::common_extent<extents[Axis], detail::StaticShape<E>::extents[Axis]>()), ...);
      }(std::make_index_sequence<std::min(rank, detail::StaticShape<E>::extents.size())>());
    }
    detail::check_shape("tensor", extents, detail::checked_shape(values));
    Shape shape{};
    std::copy_n(values.shape().begin(), rank, shape.begin());
    return shape;
  }

  template <class List>
  static temporary_type evaluated(List values) {
    check_lengths(values, xt::shape<Shape>(values).data());
    return temporary_type(values);
  }

  template <class Item>
  static void check_lengths(std::initializer_list<Item> list, const std::size_t* lengths) {
    if (list.size() != *lengths) fail<MismatchError>("tensor: rows of ", *lengths, " and of ", list.size(), " values");
    if constexpr (!detail::Numeric<Item>) {
      for (const Item& item : list) check_lengths(item, lengths + 1);
    }
  }

  static std::size_t count(const Shape& shape) {
    std::size_t product = 1;
    for (const std::size_t extent : shape) {
      if (Owns && extent != 0 && product > std::numeric_limits<std::ptrdiff_t>::max() / sizeof(T) / extent) {
        fail<InputError>("a tensor of the shape ", detail::shape_text(shape), " is too large");
      }
      product *= extent;
    }
    return product;
  }

  template <bool Copy, class U>
  auto part(U* data, std::size_t first, std::size_t count) const {
    if (first > this->shape_[0] || count > this->shape_[0] - first) {
      fail<InputError>("a slice of ", count, " from ", first, " leaves the shape ", detail::shape_text(this->shape_));
    }
    Shape shape = this->shape_;
    shape[0] = first;
    U* start = data + BasicTensor::count(shape);
    shape[0] = count;
    return [&]<std::size_t... Axis>(std::index_sequence<Axis...>) {
      using Part = BasicTensor<false, U, dynamic, extents[Axis + 1]...>;
      return BasicTensor<Copy, std::conditional_t<Copy, T, U>, dynamic, extents[Axis + 1]...>(
          Part(typename Part::Viewed{start, shape, this->origin_.owner}));
    }(std::make_index_sequence<rank - 1>());
  }

  void set_shape(const Shape& shape) {
    this->shape_ = shape;
    xt::compute_strides(this->shape_, xt::layout_type::row_major, this->strides_, this->backstrides_);
  }
};

}  // namespace gatefold
