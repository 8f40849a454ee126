// The last argument of an operation, which says where its result goes and which threads it runs on.
#pragma once

#include <concepts>
#include <cstddef>
#include <limits>
#include <memory>
#include <type_traits>
#include <utility>

#include "../core/error.hpp"
#include "../core/executor.hpp"
#include "../core/memory.hpp"
#include "../kernels/workspace.hpp"

namespace gatefold {
namespace detail::ops {

/// No last argument: a new tensor, on the calling thread.
struct Heap {};

/// Is specialised for what has scratch, with `work(place)` and `owner(place)`.
template <class P>
struct ScratchOf {};

template <class P>
concept HasScratch = requires(P& place) { ScratchOf<std::remove_cvref_t<P>>::work(place); };

template <class Out, class With>
struct Into {
  using Helper = With;
  Out out;  ///< a reference, or a view
  With* with;
};

template <class P>
concept IsInto = requires { typename std::remove_cvref_t<P>::Helper; };

/// Its kernels are null until a loop needs them, so a program that runs no such loop does not hold them.
inline Workspace workspace_on(Executor* executor) {
  return {.kernels = nullptr, .executor = executor, .workers = executor ? executor->workers() : 1, .arena = {}};
}

}  // namespace detail::ops

/// Memory for the results of operations, and threads to run them on, where there is no `Pass`. Each result takes its
/// bytes, rounded up to 64, and is a view that keeps the memory alive.
///
/// As with a `Pass`, a copy hands out the same memory from where the original stood, so what a function takes of a
/// `Scratch` that it got by value is free again when it returns. One thread at a time may use it and its copies.
class Scratch {
 public:
  /// So many bytes, for operations on the calling thread.
  explicit Scratch(std::size_t bytes) : Scratch(bytes, nullptr) {}

  /// The same on the threads of an executor, which must outlive it.
  Scratch(std::size_t bytes, Executor& executor) : Scratch(bytes, &executor) {}

  /// See above. A move is a copy, too.
  Scratch(const Scratch&) = default;

  /// The same.
  Scratch& operator=(const Scratch&) = default;

  ~Scratch() = default;

  /// Makes all the memory free again. Later results then overwrite the earlier ones.
  void reset() { work_.arena = detail::Arena(*static_cast<const detail::Buffer*>(memory_.get())); }

 private:
  friend detail::ops::ScratchOf<Scratch>;

  Scratch(std::size_t bytes, Executor* executor) : work_(detail::ops::workspace_on(executor)) {
    if (bytes > std::numeric_limits<std::size_t>::max() / 2) fail<InputError>(bytes, " bytes of scratch are too many");
    const auto buffer = std::make_shared<detail::Buffer>(detail::round_up(bytes, detail::cache_line));
    buffer->commit();
    memory_ = buffer;
    reset();
  }

  std::shared_ptr<const void> memory_;
  detail::Workspace work_;
};

namespace detail::ops {

template <>
struct ScratchOf<gatefold::Scratch> {
  using Scratch = gatefold::Scratch;  // not the one in `detail`

  static Workspace& work(Scratch& scratch) { return scratch.work_; }
  static const Workspace& work(const Scratch& scratch) { return scratch.work_; }
  static std::shared_ptr<const void> owner(const Scratch& scratch) { return scratch.memory_; }
};

template <class P>
concept Threads = std::derived_from<std::remove_reference_t<P>, Executor>;

/// Whether the caller lets the operation allocate.
template <class P>
concept Allocates = std::same_as<std::remove_cvref_t<P>, Heap> || Threads<P>;

template <class P>
concept HasRoom = Allocates<P> || HasScratch<P> || HasScratch<typename std::remove_cvref_t<P>::Helper>;

}  // namespace detail::ops

/// The optional last argument of an operation:
///
/// - none, or an `Executor`: the result is a new `Tensor`;
/// - a `Scratch` or a `Pass`: the result is a `View` of scratch;
/// - what `into` returns: the operation writes your memory, and returns nothing.
///
/// With the last two, it allocates nothing.
template <class P>
concept Place = detail::ops::Allocates<P> || detail::ops::HasScratch<P> || detail::ops::IsInto<P>;

/// Makes an operation write its result to `out`, which must have the result's shape. That is a tensor, a view, or any
/// other argument in memory; for `top_k` it is a `TopK` of two, and for a result without axes a number. If the result
/// holds floats, `out` may hold floats of another size.
template <class Out>
[[nodiscard]] auto into(Out&& out) {
  return detail::ops::Into<Out, detail::ops::Heap>{std::forward<Out>(out), nullptr};
}

/// The same on the threads of an `Executor`, or with the threads and the scratch of a `Scratch` or a `Pass`.
template <class Out, class With>
  requires detail::ops::Threads<With> || detail::ops::HasScratch<With>
[[nodiscard]] auto into(Out&& out, With& with) {
  return detail::ops::Into<Out, With>{std::forward<Out>(out), &with};
}

}  // namespace gatefold
