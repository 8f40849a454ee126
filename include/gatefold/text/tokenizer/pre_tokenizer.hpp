// The pre-tokenizer: the second stage of encoding, which splits text into words. No token spans two words.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../../core/function_ref.hpp"
#include "byte_alphabet.hpp"
#include "regex.hpp"
#include "unicode.hpp"

namespace gatefold::detail {

/// A part of the text on its way through the steps.
struct TextPart {
  std::string_view text;
  bool leads = false;  ///< Whether the whole input starts with it.

  TextPart slice(std::size_t begin, std::size_t end) const {
    return {text.substr(begin, end - begin), leads && begin == 0};
  }
};

using TextPartSink = FunctionRef<void(const TextPart&)>;

/// Turns one part, which is never empty, into any number of them.
class PreTokenizerStep {
 public:
  virtual ~PreTokenizerStep() = default;
  virtual void apply(TextPart part, TextPartSink next) const = 0;
  /// Whether the parts that it gives are slices of the one that it got.
  virtual bool cuts() const { return false; }
  /// Whether it is `SpellBytesStep`.
  virtual bool spells_bytes() const { return false; }
  /// Gives the same parts as `apply`, many at a time. Returns false, and gives none, if it has no such way.
  virtual bool cut_into_runs(std::string_view /*text*/, WordRunSink /*next*/) const { return false; }
};

using PreTokenizerSteps = std::vector<std::unique_ptr<const PreTokenizerStep>>;

/// Cuts at matches, which a subclass finds.
class CuttingStep : public PreTokenizerStep {
 public:
  /// What becomes of a match.
  enum class Behavior { isolated, removed, contiguous, merged_with_previous, merged_with_next };

  void apply(TextPart part, TextPartSink next) const final {
    if (behavior_ == Behavior::isolated) return isolate(part, next);
    // The text is a row of spans, matched or not. Those from `begin` to `end` have been joined so far.
    std::size_t begin = 0;
    std::size_t end = 0;
    bool last_matched = false;
    const auto flush = [&] {
      if (behavior_ != Behavior::removed || !last_matched) next(part.slice(begin, end));
      begin = end;
    };
    const auto extend = [&](std::size_t to, bool matched) {
      if (!joins(last_matched, matched)) flush();
      end = to;
      last_matched = matched;
    };
    find(part.text, [&](std::size_t from, std::size_t to) {
      if (from > end) extend(from, invert_);
      extend(to, !invert_);
    });
    if (end < part.text.size()) extend(part.text.size(), invert_);
    flush();
  }

  bool cuts() const final { return true; }

 protected:
  using MatchSink = FunctionRef<void(std::size_t, std::size_t)>;

  explicit CuttingStep(Behavior behavior, bool invert = false) : behavior_(behavior), invert_(invert) {}
  virtual void find(std::string_view text, MatchSink found) const = 0;

 private:
  /// The usual case, in which nothing is joined or dropped.
  void isolate(TextPart part, TextPartSink next) const {
    std::size_t done = 0;
    find(part.text, [&](std::size_t from, std::size_t to) {
      if (from > done) next(part.slice(done, from));
      next(part.slice(from, to));
      done = to;
    });
    if (done < part.text.size()) next(part.slice(done, part.text.size()));
  }

  bool joins(bool left_matched, bool right_matched) const {
    switch (behavior_) {
      case Behavior::contiguous:
        return left_matched == right_matched;
      case Behavior::merged_with_previous:
        return !left_matched && right_matched;
      case Behavior::merged_with_next:
        return left_matched && !right_matched;
      default:
        return false;
    }
  }

  Behavior behavior_;
  bool invert_;
};

class RegexStep final : public CuttingStep {
 public:
  RegexStep(Regex regex, Behavior behavior, bool invert = false)
      : CuttingStep(behavior, invert),
        regex_(std::move(regex)),
        has_runs_(behavior == Behavior::isolated && regex_.finds_runs()) {}

  bool cut_into_runs(std::string_view text, WordRunSink next) const override {
    if (has_runs_) regex_.for_each_run(text, next);
    return has_runs_;
  }

 private:
  void find(std::string_view text, MatchSink found) const override { regex_.for_each_match(text, found); }

  Regex regex_;
  bool has_runs_;
};

/// Each character of a class is a match.
class CharClassStep final : public CuttingStep {
 public:
  CharClassStep(CharClass matches, Behavior behavior) : CuttingStep(behavior), matches_(matches) {
    for (char32_t code = 0; code < 0x80; ++code) passed_over_[code] = !matches(code);
  }

 private:
  void find(std::string_view text, MatchSink found) const override {
    for (std::size_t at = 0;;) {
      while (at < text.size() && passed_over_[static_cast<std::uint8_t>(text[at])]) ++at;
      if (at == text.size()) return;
      const Utf8Char next = first_char(text.substr(at));
      if (matches_(next.code)) found(at, at + next.size);
      at += next.size;
    }
  }

  CharClass matches_;
  std::array<bool, 256> passed_over_{};  // ASCII that does not match
};

/// Puts a prefix before parts that do not start with it.
class PrefixStep final : public PreTokenizerStep {
 public:
  enum class Scope { every_part, leading_part };

  PrefixStep(std::string prefix, Scope scope) : prefix_(std::move(prefix)), scope_(scope) {}

  void apply(TextPart part, TextPartSink next) const override {
    if (part.text.starts_with(prefix_) || (scope_ == Scope::leading_part && !part.leads)) {
      next(part);
    } else {
      next({concat(prefix_, part.text), part.leads});
    }
  }

 private:
  std::string prefix_;
  Scope scope_;
};

/// Writes a visible marker for each space.
class MarkSpacesStep final : public PreTokenizerStep {
 public:
  explicit MarkSpacesStep(std::string marker) : marker_(std::move(marker)) {}

  void apply(TextPart part, TextPartSink next) const override {
    next({replace_all(part.text, " ", marker_), part.leads});
  }

 private:
  std::string marker_;
};

class SpellBytesStep final : public PreTokenizerStep {
 public:
  void apply(TextPart part, TextPartSink next) const override { next({spell_bytes(part.text), part.leads}); }
  bool spells_bytes() const override { return true; }
};

}  // namespace gatefold::detail
