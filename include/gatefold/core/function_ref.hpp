// A reference to a callable, which neither owns nor allocates.
#pragma once

#include <concepts>
#include <type_traits>
#include <utility>

namespace gatefold {

template <class Signature>
class FunctionRef;

/// Refers to a function object, which must outlive it. It is meant for parameters.
template <class Result, class... Arguments>
class FunctionRef<Result(Arguments...)> {
 public:
  /// Refers to `callable`.
  template <class Callable>
    requires(!std::same_as<Callable, FunctionRef> && std::is_invocable_r_v<Result, const Callable&, Arguments...>)
  FunctionRef(const Callable& callable) : callable_(&callable), call_(&call<Callable>) {}

  /// Calls it.
  Result operator()(Arguments... arguments) const { return call_(callable_, std::forward<Arguments>(arguments)...); }

 private:
  template <class Callable>
  static Result call(const void* callable, Arguments... arguments) {
    return (*static_cast<const Callable*>(callable))(std::forward<Arguments>(arguments)...);
  }

  const void* callable_;
  Result (*call_)(const void*, Arguments...);
};

}  // namespace gatefold
