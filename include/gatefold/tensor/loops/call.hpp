// One call of an operation, without its types: its threads, its scratch and its destination.
#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <type_traits>
#include <utility>

#include "../../core/error.hpp"
#include "../../core/function_ref.hpp"
#include "../../core/memory.hpp"
#include "../../kernels/workspace.hpp"
#include "lane.hpp"

namespace gatefold::detail::ops {

/// Throws `InputError` if they are too many to count.
[[gnu::noinline]] inline std::size_t checked_bytes(const char* name, const Shape& shape, std::size_t value_bytes) {
  std::size_t bytes = value_bytes;
  for (const std::size_t extent : shape.span()) {
    if (extent != 0 && bytes > std::numeric_limits<std::size_t>::max() / 2 / extent)
      fail<InputError>(name, ": a tensor of the shape ", shape_text(shape.span()), " is too large");
    bytes *= extent;
  }
  return bytes;
}

/// Takes over an object on the heap. Unlike with `std::make_shared`, all types share one control block's code.
template <class T>
std::shared_ptr<const void> owner_of(const T* object) {
  return {static_cast<const void*>(object), +[](const void* erased) { delete static_cast<const T*>(erased); }};
}

/// Whether an argument may be the destination itself.
enum class InPlace : bool { no, yes };

class Call {
 public:
  const char* name;
  Workspace work;
  Region out{};

  Call(const char* operation, const Workspace& workspace, bool may_allocate)
      : name(operation), work(workspace), may_allocate_(may_allocate) {}

  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  [[gnu::noinline]] ~Call() = default;

  /// An arena with so many bytes, until the call ends.
  [[gnu::noinline]] Arena room_for(std::size_t bytes) {
    if (may_allocate_) return Arena(held_[used_++] = Buffer(round_up(bytes, cache_line)));
    const Arena room = work.arena;
    try {
      work.arena.take<std::byte>(bytes);
    } catch (const InputError&) {
      fail<InputError>(name, " needs ", bytes, " bytes of scratch, and fewer are left: give it a larger Scratch, ",
                       "reset that, or declare the bytes in the layer's plan()");
    }
    return room;
  }

  /// Room for values of that shape.
  [[gnu::noinline]] Region take(const Shape& shape, std::size_t value_bytes) {
    const std::size_t bytes = checked_bytes(name, shape, value_bytes);
    return Region::row_major(room_for(bytes).take<std::byte>(bytes), value_bytes, shape);
  }

  /// Lets what was last allocated outlive the call.
  std::shared_ptr<const void> release() { return owner_of(new Buffer(std::move(held_[--used_]))); }

  void write_to(const Region& destination) {
    if (may_repeat(destination)) fail<InputError>(name, ": the destination has several values in one place");
    out = destination;
  }

  [[gnu::noinline]] void check_apart(const Region& in, InPlace in_place) const {
    if (!may_overlap(in, out) || (in_place == InPlace::yes && same_places(in, out))) return;
    fail<InputError>(name, ": the destination overlaps an argument",
                     in_place == InPlace::yes ? ", and is not that very argument" : "");
  }

  /// Calls `body(index)` for each index below `count`, on as many threads as jobs of so many values are worth.
  [[gnu::noinline]] void for_each(std::size_t count, std::size_t values, FunctionRef<void(std::size_t)> body) const {
    if (count != 0) work.for_rows(count, values + 1, body);
  }

 private:
  bool may_allocate_;
  Buffer held_[4];  // attention has so many arguments, and `linear` so many steps
  std::size_t used_ = 0;
};

/// Fills `out` by calling `body(lane, first, count, to)` for runs of the lanes along its last axis.
template <class T>
[[gnu::noinline]] void fill_runs(
    const Call& call, Values<T> out,
    std::type_identity_t<FunctionRef<void(std::size_t, std::size_t, std::size_t, T*)>> body) {
  if (out.shape.rank == 0) out.insert_axis(0);
  const std::size_t last = out.shape.rank - 1;
  const std::size_t width = out.shape.of[last];
  const std::size_t runs = divide_up(width, run_size);
  call.for_each(out.lanes(last) * runs, smaller(width, run_size), [&](std::size_t index) {
    T buffer[run_size];
    const Lane<T> lane = out.lane(index / runs, last);
    const std::size_t first = index % runs * run_size;
    const std::size_t count = smaller(run_size, width - first);
    T* to = lane.room(first, buffer);
    body(index / runs, first, count, to);
    lane.write(first, count, to);
  });
}

/// Copies `in`, which must broadcast to `out`. `change(values, count)` may edit each run on its way.
template <class T>
[[gnu::noinline]] void copy_values(const Call& call, Values<T> in, Values<T> out,
                                   std::type_identity_t<FunctionRef<void(T*, std::size_t)>> change) {
  in.broadcast(out.shape);
  if (in.is_row_major() && out.is_row_major()) {
    in = in.flat();
    out = out.flat();
  }
  while (out.shape.rank < 2) {
    in.insert_axis(0);
    out.insert_axis(0);
  }
  // A task is a block of rows. Where a row's values lie far apart, as in a transpose, it takes a few of each row in
  // turn, so that the next row finds its cache lines still there.
  constexpr std::size_t block_rows = 16;
  const std::size_t last = out.shape.rank - 1;
  const bool scattered = magnitude(in.strides[last]) + magnitude(out.strides[last]) > to_signed(cache_line);
  const std::size_t step = scattered ? 16 : run_size;
  const std::size_t down = divide_up(out.shape.back(1), block_rows);
  const std::size_t across = divide_up(out.shape.back(), run_size);
  const std::size_t values = smaller(out.shape.back(1), block_rows) * smaller(out.shape.back(), run_size);
  call.for_each(out.shape.count(0, last - 1) * down * across, values, [&](std::size_t task) {
    T buffer[run_size];
    const std::size_t row = task / across % down * block_rows;
    const std::size_t lane = task / across / down * out.shape.back(1) + row;
    const std::size_t rows = smaller(block_rows, out.shape.back(1) - row);
    const std::size_t end = smaller((task % across + 1) * run_size, out.shape.back());
    const Lane<T> corners[2] = {in.lane(lane, last), out.lane(lane, last)};
    for (std::size_t first = task % across * run_size; first < end; first += step) {
      const std::size_t count = smaller(step, end - first);
      for (std::size_t at = 0; at < rows; ++at) {
        const Lane<T> to = corners[1].shifted(to_signed(at) * out.strides[last - 1]);
        T* room = to.room(first, buffer);
        corners[0].shifted(to_signed(at) * in.strides[last - 1]).copy_to(first, count, room);
        change(room, count);
        if (room == buffer) to.write(first, count, room);
      }
    }
  });
}

template <class T>
[[gnu::noinline]] void copy_values(const Call& call, const Values<T>& in, const Values<T>& out) {
  if (!in.codec.native || !out.codec.native || !same_places(in, out))
    copy_values(call, in, out, [](T*, std::size_t) {});
}

}  // namespace gatefold::detail::ops
