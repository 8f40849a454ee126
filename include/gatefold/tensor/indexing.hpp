// Operations that take indices, which may be of any integer type. One that is negative or too large throws
// `InputError` before anything is written.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "loops/apply.hpp"

namespace gatefold {
namespace detail::ops {

using IndexValues = Values<std::int64_t>;

template <class I>
void check_indices(const Call& call, Values<I> indices, std::size_t extent) {
  if (indices.shape.rank == 0) indices.insert_axis(0);
  const std::size_t last = indices.shape.rank - 1;
  for (std::size_t lane = 0; lane < indices.lanes(last); ++lane) {
    indices.lane(lane, last).for_runs([&](const I* run, std::size_t, std::size_t count) {
      for (std::size_t at = 0; at < count; ++at) {
        if (run[at] < 0 || static_cast<std::uint64_t>(run[at]) >= extent)
          fail<InputError>(call.name, ": the index ", run[at], " is out of range for an extent of ", extent);
      }
    });
  }
}

template <class P, class I>
IndexValues indices_below(Call& call, const I& index, std::size_t extent) {
  static_assert(std::integral<ValueOf<I>> && !std::same_as<ValueOf<I>, bool>, "gatefold: indices must be integers");
  const IndexValues indices = input<std::int64_t, P>(call, index);
  check_indices(call, indices, extent);
  return indices;
}

/// Of `gather`, and with a source of `scatter_add`.
struct GatherRule {
  int axis;

  constexpr Fit operator()(const Shape& x, const Shape& index) const {
    Fit fit{index};
    if (!fit.has_axis(x, axis) || !fit.has_rank(index, x.rank)) return fit;
    for (std::size_t at = 0; at < x.rank; ++at) {
      if (at != axis_of(axis, x.rank)) fit.at_most(index.of[at], x.of[at]);
    }
    return fit;
  }

  constexpr Fit operator()(const Shape& x, const Shape& index, const Shape& source) const {
    Fit fit = (*this)(x, index).gives(x);
    if (!fit.has_rank(source, index.rank)) return fit;
    for (std::size_t at = 0; at < index.rank; ++at) fit.at_most(index.of[at], source.of[at]);
    return fit;
  }
};

/// Of `index_select`, and with a source of `index_add`.
struct SelectRule {
  int axis;

  constexpr Fit operator()(const Shape& x, const Shape& index) const {
    Fit fit;
    fit.has_rank(index, 1);
    return fit.has_axis(x, axis) ? fit.gives(x.with(axis_of(axis, x.rank), index.back())) : fit;
  }

  constexpr Fit operator()(const Shape& x, const Shape& index, const Shape& source) const {
    const Fit fit = (*this)(x, index);
    return (fit.clash == Clash::none ? same_shape(fit.shape, source) : fit).gives(x);
  }
};

struct OneHotRule {
  std::size_t classes;

  constexpr Fit operator()(const Shape& index) const {
    Fit fit{index};
    if (index.ranked()) fit.append(classes);
    return fit;
  }
};

template <class T>
void gather_lanes(const Call& call, std::size_t axis, Values<T> x, const IndexValues& index, const Values<T>& out) {
  x.shape = index.shape.with(axis, x.shape.of[axis]);
  call.for_each(out.lanes(axis), out.shape.of[axis], [&](std::size_t at) {
    const Lane<T> from = x.lane(at, axis);
    const Lane<T> to = out.lane(at, axis);
    index.lane(at, axis).for_runs([&](const std::int64_t* run, std::size_t first, std::size_t count) {
      for (std::size_t i = 0; i < count; ++i) to.set(first + i, from.get(static_cast<std::size_t>(run[i])));
    });
  });
}

/// Whole numbers wrap around.
template <class T>
T added(T a, T b) {
  using Sum = std::conditional_t<std::integral<T>, std::uint64_t, T>;
  return static_cast<T>(static_cast<Sum>(a) + static_cast<Sum>(b));
}

/// One thread has a whole lane, so the order of the additions is that of the indices.
template <class T>
void scatter_lanes(const Call& call, std::size_t axis, const IndexValues& index, Values<T> source, Values<T> out) {
  source.shape = index.shape;
  out.shape = index.shape.with(axis, out.shape.of[axis]);
  call.for_each(index.lanes(axis), index.shape.of[axis], [&](std::size_t at) {
    const Lane<T> from = source.lane(at, axis);
    const Lane<T> to = out.lane(at, axis);
    index.lane(at, axis).for_runs([&](const std::int64_t* run, std::size_t first, std::size_t count) {
      for (std::size_t i = 0; i < count; ++i) {
        const auto place = static_cast<std::size_t>(run[i]);
        to.set(place, added(to.get(place), from.get(first + i)));
      }
    });
  });
}

/// The rows along the last axis of a tensor, of which an earlier axis goes through a list of indices.
template <class T>
class PickedRows {
 public:
  PickedRows(const Values<T>& values, std::size_t axis, const IndexValues& index)
      : values_(values), index_(index.lane(0, 0)), stride_(values.strides[axis]) {
    values_.shape.of[axis] = index_.size;
    values_.strides[axis] = 0;
    rows_per_index_ = values_.shape.count(axis + 1, values_.shape.rank - 1);
  }

  Lane<T> operator[](std::size_t row) const {
    Lane<T> lane = values_.lane(row, values_.shape.rank - 1);
    lane.data += index_.get(row / rows_per_index_ % index_.size) * stride_;
    return lane;
  }

 private:
  Values<T> values_;
  Lane<std::int64_t> index_;
  std::ptrdiff_t stride_;
  std::size_t rows_per_index_;
};

template <class T>
void select_rows(const Call& call, std::size_t axis, const Values<T>& x, IndexValues index, const Values<T>& out) {
  if (axis + 1 == out.shape.rank) {
    index.broadcast(out.shape);
    return gather_lanes(call, axis, x, index, out);
  }
  const PickedRows<T> rows(x, axis, index);
  fill_runs(call, out,
            [&](std::size_t row, std::size_t first, std::size_t count, T* to) { rows[row].copy_to(first, count, to); });
}

/// Threads share the columns, since an index may occur twice.
template <class T>
void add_rows(const Call& call, std::size_t axis, IndexValues index, const Values<T>& source, const Values<T>& out) {
  const std::size_t last = out.shape.rank - 1;
  if (axis == last) {
    index.broadcast(source.shape);
    return scatter_lanes(call, axis, index, source, out);
  }
  constexpr std::size_t columns = 256;
  const PickedRows<T> rows(out, axis, index);
  call.for_each(divide_up(out.shape.back(), columns), source.lanes(last) * columns, [&](std::size_t piece) {
    T buffers[2][columns];
    const std::size_t first = piece * columns;
    const std::size_t count = smaller(columns, out.shape.back() - first);
    for (std::size_t row = 0, end = source.lanes(last); row < end; ++row) {
      const Lane<T> lane = rows[row];
      const T* from = source.lane(row, last).read(first, count, buffers[0]);
      T* to = lane.room(first, buffers[1]);
      lane.copy_to(first, count, to);
      for (std::size_t at = 0; at < count; ++at) to[at] = added(to[at], from[at]);
      lane.write(first, count, to);
    }
  });
}

template <class T>
void mark_classes(const Call& call, const IndexValues& index, const Values<T>& out) {
  fill_runs(call, out, [&](std::size_t row, std::size_t first, std::size_t count, T* to) {
    std::int64_t hot = 0;
    index.codec.load(index.address(row, index.shape.rank), 0, 1, &hot);
    for (std::size_t at = 0; at < count; ++at) to[at] = static_cast<T>(to_signed(first + at) == hot);
  });
}

/// `gather` or `index_select`.
template <auto Rule, class P, class X, class I>
auto taken_at(const char* name, const X& x, const I& index, P& place) {
  using V = ValueOf<X>;
  const auto fill = [&](Call& call, const Values<V>& out) {
    const std::size_t axis = axis_of(Rule.axis, out.shape.rank);
    const IndexValues indices = indices_below<P>(call, index, shape_of(x).of[axis]);
    if constexpr (std::same_as<std::remove_const_t<decltype(Rule)>, GatherRule>) {
      gather_lanes(call, axis, input<V, P>(call, x), indices, out);
    } else {
      select_rows(call, axis, input<V, P>(call, x), indices, out);
    }
  };
  return apply_rule<V, V, Rule>(name, place, fill, x, index);
}

/// `scatter_add` or `index_add`.
template <auto Rule, class P, class X, class I, class S>
auto added_at(const char* name, const X& x, const I& index, const S& source, P& place) {
  using V = Promoted<X, S>;
  using T = Computed<V>;
  const auto fill = [&](Call& call, const Values<T>& out) {
    const std::size_t axis = axis_of(Rule.axis, out.shape.rank);
    const IndexValues indices = indices_below<P>(call, index, out.shape.of[axis]);
    const Values<T> terms = input<T, P>(call, source);
    copy_values(call, input<T, P>(call, x, InPlace::yes), out);
    if constexpr (std::same_as<std::remove_const_t<decltype(Rule)>, GatherRule>) {
      scatter_lanes(call, axis, indices, terms, out);
    } else {
      add_rows(call, axis, indices, terms, out);
    }
  };
  return apply_rule<T, V, Rule>(name, place, fill, x, index, source);
}

}  // namespace detail::ops

/// result[i][j] = x[i][index[i][j]] for the axis 1, and likewise for any other. The result has the shape of `index`,
/// which has the rank of `x` and is no larger along the other axes.
template <int Axis, detail::ops::Argument X, detail::ops::Argument I, Place P = detail::ops::Heap>
auto gather(const X& x, const I& index, P&& place = {}) {
  return detail::ops::taken_at<detail::ops::GatherRule{Axis}>("gather", x, index, place);
}

/// `x`, with source[i][j] added at [i][index[i][j]] for the axis 1, and likewise for any other. `into(x)` adds in
/// place. The additions are in the order of the indices, on any number of threads.
template <int Axis, detail::ops::Argument X, detail::ops::Argument I, detail::ops::Argument S,
          Place P = detail::ops::Heap>
auto scatter_add(const X& x, const I& index, const S& source, P&& place = {}) {
  return detail::ops::added_at<detail::ops::GatherRule{Axis}>("scatter_add", x, index, source, place);
}

/// result[i] = x[index[i]] for the axis 0, and likewise for any other. `index` is a vector.
template <int Axis, detail::ops::Argument X, detail::ops::Argument I, Place P = detail::ops::Heap>
auto index_select(const X& x, const I& index, P&& place = {}) {
  return detail::ops::taken_at<detail::ops::SelectRule{Axis}>("index_select", x, index, place);
}

/// `x`, with source[i] added at [index[i]] for the axis 0, and likewise for any other. It adds as `scatter_add` does.
template <int Axis, detail::ops::Argument X, detail::ops::Argument I, detail::ops::Argument S,
          Place P = detail::ops::Heap>
auto index_add(const X& x, const I& index, const S& source, P&& place = {}) {
  return detail::ops::added_at<detail::ops::SelectRule{Axis}>("index_add", x, index, source, place);
}

/// (…) gives (…, classes), with a 1 at each index and 0 elsewhere. Throws `MismatchError` if `classes` differs from a
/// static `Classes`.
template <std::size_t Classes = dynamic, class T = float, detail::ops::Argument I, Place P = detail::ops::Heap>
auto one_hot(const I& index, std::size_t classes, P&& place = {}) {
  using namespace detail::ops;
  constexpr Shape known = checked<OneHotRule{Classes}(stated<I>)>();
  Fit fit = OneHotRule{given_size("one_hot", classes)}(shape_of(index));
  fit.equal(Classes, classes);
  Call call = call_at("one_hot", place);
  return produce<T, T, known>(
      call, place, checked("one_hot", fit, {shape_of(index)}),
      [&](Call&, const Values<T>& out) { mark_classes(call, indices_below<P>(call, index, classes), out); });
}

/// The same for a static number of classes.
template <std::size_t Classes, class T = float, detail::ops::Argument I, Place P = detail::ops::Heap>
  requires(Classes != dynamic)
auto one_hot(const I& index, P&& place = {}) {
  return gatefold::one_hot<Classes, T>(index, Classes, place);
}

}  // namespace gatefold
