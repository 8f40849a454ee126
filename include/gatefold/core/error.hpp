// The exceptions that the library throws.
#pragma once

#include <charconv>
#include <cstddef>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace gatefold {

/// The base of every exception of ours. `what()` is one line that names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A file is missing, cut short, malformed or cannot be written.
class FileError : public Error {
 public:
  using Error::Error;
};

/// A tensor, a checkpoint or a name does not fit the type that it was given to.
class MismatchError : public Error {
 public:
  using Error::Error;
};

/// A well-formed file asks for something that gatefold does not implement.
class UnsupportedError : public Error {
 public:
  using Error::Error;
};

/// An argument is not valid: a token id out of range, an empty prompt, invalid UTF-8, an impossible option.
class InputError : public Error {
 public:
  using Error::Error;
};

/// The input does not fit into what is left of a session's context.
class ContextFullError : public InputError {
 public:
  using InputError::InputError;
};

/// An `Engine` has as many requests as it takes. The same request may succeed later.
class QueueFullError : public Error {
 public:
  using Error::Error;
};

/// The caller's `std::stop_token` ended the work.
class Cancelled : public Error {
 public:
  using Error::Error;
};

namespace detail {

/// A string or a number in a message. Messages are put together out of line, so that each place that throws stays
/// small.
class MessagePart {
 public:
  MessagePart(const char* text) : text_(text) {}
  MessagePart(std::string_view text) : text_(text) {}
  MessagePart(const std::string& text) : text_(text) {}

  template <class Number>
    requires std::is_arithmetic_v<Number>
  MessagePart(Number number) {
    if constexpr (std::is_floating_point_v<Number>) {
      write(number);
    } else {
      write<std::conditional_t<std::is_signed_v<Number>, long long, unsigned long long>>(number);
    }
  }

  [[nodiscard]] std::string_view text() const { return size_ != 0 ? std::string_view(digits_, size_) : text_; }

 private:
  template <class Number>
  [[gnu::cold, gnu::noinline]] void write(Number number) {
    size_ = static_cast<std::size_t>(std::to_chars(digits_, digits_ + sizeof digits_, number).ptr - digits_);
  }

  std::string_view text_;
  char digits_[32];
  std::size_t size_ = 0;
};

[[gnu::noinline]] inline std::string join(std::initializer_list<MessagePart> pieces) {
  std::string text;
  for (const MessagePart& piece : pieces) text += piece.text();
  return text;
}

template <class E>
[[noreturn, gnu::cold, gnu::noinline]] void throw_joined(std::initializer_list<MessagePart> pieces) {
  throw E(join(pieces));
}

/// What a part of a message is passed as. Literals of all lengths then share their code.
template <class T>
using PartOf = std::conditional_t<std::is_class_v<T>, const T&, std::decay_t<const T>>;

template <class... Parts>
[[gnu::noinline]] std::string join_parts(Parts... parts) {
  return join({MessagePart(parts)...});
}

template <class E, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void throw_parts(Parts... parts) {
  throw_joined<E>({MessagePart(parts)...});
}

/// Joins strings and numbers, whatever the program's locale.
template <class... Parts>
[[gnu::always_inline]] inline std::string concat(const Parts&... parts) {
  return join_parts<PartOf<Parts>...>(parts...);
}

}  // namespace detail

/// Throws an `E`, such as `InputError`, whose message is the strings and numbers joined.
template <class E, class... Parts>
[[noreturn, gnu::always_inline]] inline void fail(const Parts&... parts) {
  detail::throw_parts<E, detail::PartOf<Parts>...>(parts...);
}

}  // namespace gatefold
