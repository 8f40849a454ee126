// Shared ownership of an object whose type the owner need not know.
#pragma once

#include <memory>
#include <utility>

namespace gatefold::detail {

template <class T>
void delete_erased(void* object) {
  delete static_cast<T*>(object);
}

/// Like `std::make_shared`, which compiles some thirty functions for each type. This compiles two.
template <class T, class... Arguments>
std::shared_ptr<void> make_erased(Arguments&&... arguments) {
  return {static_cast<void*>(new T(std::forward<Arguments>(arguments)...)), &delete_erased<T>};
}

}  // namespace gatefold::detail
