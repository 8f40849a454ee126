// The exceptions that the library throws.
#pragma once

#include <array>
#include <charconv>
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

/// The caller's `std::stop_token` ended the work.
class Cancelled : public Error {
 public:
  using Error::Error;
};

namespace detail {

inline void append(std::string& text, std::string_view part) { text += part; }

template <class Number>
  requires std::is_arithmetic_v<Number>
void append(std::string& text, Number number) {
  std::array<char, 32> digits{};
  text.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
}

/// Joins strings and numbers, whatever the program's locale.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

/// Throws an `E` whose message is the parts joined.
template <class E, class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw E(concat(parts...));
}

}  // namespace detail
}  // namespace gatefold
