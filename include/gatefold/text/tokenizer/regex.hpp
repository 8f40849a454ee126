// Regular expressions, through PCRE2.
#pragma once

// pcre2.h declares every width whatever this macro says, and only the names that end in _8 are used here.
#ifdef PCRE2_CODE_UNIT_WIDTH
#include <pcre2.h>
#else
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#undef PCRE2_CODE_UNIT_WIDTH
#endif

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <string_view>

#include "../../core/error.hpp"
#include "../../core/function_ref.hpp"
#include "gpt2_words.hpp"
#include "regex_dialect.hpp"
#include "unicode.hpp"

namespace gatefold::detail {

/// A compiled pattern. Threads may share it.
class Regex {
 public:
  /// Compiles a pattern in Oniguruma's syntax. Throws `FileError` or `UnsupportedError`.
  static Regex pattern(std::string_view source) {
    Regex regex(translate_regex(source), PCRE2_UCP | PCRE2_MULTILINE);
    regex.is_gpt2_ = source == gpt2_pattern;
    return regex;
  }

  /// Matches `text` itself.
  static Regex literal(std::string_view text) { return {text, PCRE2_LITERAL}; }

  /// Calls `found(begin, end)` for each match in `text`, which must be valid UTF-8. Throws `InputError` if the pattern
  /// backtracks too much on it.
  void for_each_match(std::string_view text, FunctionRef<void(std::size_t, std::size_t)> found) const {
    find(text, found, [&](std::span<const std::size_t> bounds) {
      for (std::size_t word = 1; word < bounds.size(); ++word) found(bounds[word - 1], bounds[word]);
    });
  }

  /// Whether it is GPT-2's pattern, whose matches cover any text and come many at a time.
  bool finds_runs() const { return is_gpt2_; }

  /// For such a pattern: the same as `for_each_match`, with fewer calls.
  void for_each_run(std::string_view text, WordRunSink found) const {
    find(text, [&](std::size_t begin, std::size_t end) { found(std::array{begin, end}); }, found);
  }

 private:
  void find(std::string_view text, FunctionRef<void(std::size_t, std::size_t)> found, WordRunSink found_run) const {
    const std::size_t start = is_gpt2_ ? for_each_gpt2_run(text, 0, found_run) : 0;
    if (start == text.size()) return;
    const auto match = own(pcre2_match_data_create_8(1, nullptr), pcre2_match_data_free_8);
    const auto context = own(pcre2_match_context_create_8(nullptr), pcre2_match_context_free_8);
    // PCRE2's fixed default would stop the usual patterns, which step back once over each blank of a long run.
    const std::uint64_t steps = 10'000'000 + 16 * std::uint64_t{text.size()};
    pcre2_set_match_limit_8(context.get(), static_cast<std::uint32_t>(std::min<std::uint64_t>(steps, UINT32_MAX)));
    const PCRE2_SIZE* const span = pcre2_get_ovector_pointer_8(match.get());

    // The JIT's own entry skips checks that take longer than matching a word.
    auto* search = has_jit_ ? pcre2_jit_match_8 : pcre2_match_8;
    // Without PCRE2_NO_UTF_CHECK, each search would check the rest of the text again.
    std::uint32_t options = PCRE2_NO_UTF_CHECK;
    std::size_t last_end = std::string_view::npos;
    for (std::size_t at = start; at <= text.size();) {
      const int status = search(code_.get(), units(text), text.size(), at, options, match.get(), context.get());
      if (status == PCRE2_ERROR_NOMATCH) return;
      if (status == PCRE2_ERROR_JIT_STACKLIMIT) {
        search = pcre2_match_8;
        options |= PCRE2_NO_JIT;  // The interpreter keeps its stack on the heap.
        continue;
      }
      if (status == PCRE2_ERROR_NOMEMORY) throw std::bad_alloc();
      if (status < 0) fail<InputError>("the tokenizer's regex gave up on the text: ", message(status));
      if (span[1] == last_end) {  // An empty match right after another does not count.
        if (at == text.size()) return;
        at += first_char(text.substr(at)).size;
        continue;
      }
      found(span[0], span[1]);
      at = last_end = is_gpt2_ ? for_each_gpt2_run(text, span[1], found_run) : span[1];
    }
  }

  template <class T>
  using Owner = std::unique_ptr<T, void (*)(T*)>;

  Regex(std::string_view source, std::uint32_t options) : code_(nullptr, pcre2_code_free_8) {
    const auto context = own(pcre2_compile_context_create_8(nullptr), pcre2_compile_context_free_8);
    pcre2_set_newline_8(context.get(), PCRE2_NEWLINE_LF);
    int status = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile_8(units(source), source.size(), options | PCRE2_UTF, &status, &offset, context.get()));
    if (!code_) fail<FileError>("the regex does not compile: ", message(status));
    // Where this fails, because the build or the system allows no JIT, matching falls to the interpreter.
    pcre2_jit_compile_8(code_.get(), PCRE2_JIT_COMPLETE);
    std::size_t jit_bytes = 0;
    pcre2_pattern_info_8(code_.get(), PCRE2_INFO_JITSIZE, &jit_bytes);
    has_jit_ = jit_bytes != 0;
  }

  template <class T>
  static Owner<T> own(T* pointer, void (*release)(T*)) {
    if (!pointer) throw std::bad_alloc();
    return {pointer, release};
  }

  static PCRE2_SPTR8 units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR8>(text.data()); }

  static std::string message(int status) {
    std::array<PCRE2_UCHAR8, 256> text{};
    const int size = pcre2_get_error_message_8(status, text.data(), text.size());
    return {text.begin(), text.begin() + std::max(size, 0)};
  }

  Owner<pcre2_code_8> code_;
  bool has_jit_ = false;
  bool is_gpt2_ = false;
};

}  // namespace gatefold::detail
