// Splits a streamed reply into reasoning and answer.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "../../core/function_ref.hpp"
#include "../stop_strings.hpp"
#include "../tokenizer/typed_ranges.hpp"
#include "reply.hpp"

namespace gatefold::detail {

/// What opens and closes reasoning, at the start of a reply.
struct ReasoningTags {
  std::string_view open;  ///< one token
  std::string_view close;
  std::string_view label{};  ///< a line that follows `open`, and is no part of the reasoning
};

inline constexpr ReasoningTags reasoning_tags[] = {
    {"<think>", "</think>"}, {"[THINK]", "[/THINK]"}, {"<|channel>", "<channel|>", "thought"}};

/// gpt-oss has no such tags. Its reply is several messages, each with a header that names a channel:
/// `<|channel|>analysis<|message|>…<|end|><|start|>assistant<|channel|>final<|message|>…`.
class ReplySplitter {
 public:
  using Sink = FunctionRef<void(std::string_view, ReplyPart)>;

  /// The template may have opened the reasoning at the end of the prompt, or closed it. With `one_answer`, nothing
  /// closes the answer.
  ReplySplitter(const TypedText& prompt, bool has_channels, bool one_answer)
      : has_channels_(has_channels), one_answer_(one_answer) {
    if (has_channels) enter(State::header, "<|message|>");
    const std::size_t last_typed = prompt.typed.empty() ? 0 : prompt.typed.back().end;
    const std::string_view end = without_last_blanks(std::string_view(prompt.text).substr(last_typed));
    for (const auto& [open, close, label] : reasoning_tags) {
      if (end.ends_with(std::string(open).append(label))) enter(State::reasoning, close);
      if (end.ends_with(close)) enter(State::answer, "");
    }
  }

  /// Otherwise the blanks after the reasoning are no part of the answer.
  void keep_first_blanks() { keeps_first_blanks_ = true; }

  void push(std::string_view piece, Sink sink) {
    held_ += piece;
    if (state_ == State::undecided && !decide()) return;
    for (std::size_t end = 0; !close_.empty() && (end = held_.find(close_)) != std::string::npos;) {
      const std::string_view text = std::string_view(held_).substr(0, end);
      give(state_ == State::reasoning ? without_last_blanks(text) : text, sink);
      held_.erase(0, end + close_.size());
      go_on();
    }
    std::string_view clear = std::string_view(held_).substr(0, held_.size() - begun_at_end(held_, close_));
    if (state_ == State::reasoning) clear = without_last_blanks(clear);
    give(clear, sink);
    held_.erase(0, clear.size());
  }

  /// Gives what was held back.
  void finish(Sink sink) {
    give(state_ == State::reasoning ? without_last_blanks(held_) : std::string_view(held_), sink);
    held_.clear();
  }

  /// Whether the next token belongs to the answer, unless it opens the reasoning.
  bool answering() const { return state_ == State::undecided || state_ == State::answer; }

  bool undecided() const { return state_ == State::undecided; }
  const std::string& recipient() const { return recipient_; }

 private:
  enum class State : std::uint8_t { undecided, header, reasoning, answer };

  void enter(State state, std::string_view close) {
    state_ = state;
    close_ = close;
    drops_blanks_ = true;
  }

  /// Returns whether the start of the reply is long enough to tell if it opens with reasoning.
  bool decide() {
    const std::string_view start = without_first_blanks(held_);
    for (const auto& [open, close, label] : reasoning_tags) {
      if (start.starts_with(open)) {
        held_.erase(0, held_.size() - start.size() + open.size());
        close_after_label_ = close;
        label.empty() ? enter(State::reasoning, close) : enter(State::header, "\n");
        return true;
      }
      if (open.starts_with(start)) return false;
    }
    state_ = State::answer;
    return true;
  }

  /// After the mark that closes the present part.
  void go_on() {
    if (!has_channels_ && state_ == State::header) return enter(State::reasoning, close_after_label_);
    if (!has_channels_) return enter(State::answer, "");
    if (state_ != State::header) return enter(State::header, "<|message|>");
    const std::string header = std::exchange(header_, {});
    const std::size_t to = header.find("to=");
    if (to != std::string::npos) recipient_ = header.substr(to + 3, header.find_first_of(" <", to) - to - 3);
    const bool thinks = to == std::string::npos && header.find("<|channel|>final") == std::string::npos;
    enter(thinks ? State::reasoning : State::answer, thinks || !one_answer_ ? "<|end|>" : "");
  }

  void give(std::string_view text, Sink sink) {
    if (state_ == State::header) {
      header_ += text;
      return;
    }
    if (drops_blanks_ && !(keeps_first_blanks_ && state_ == State::answer)) text = without_first_blanks(text);
    if (text.empty()) return;
    const bool thinks = state_ == State::reasoning;
    if (thinks && drops_blanks_ && has_thought_) sink("\n", ReplyPart::reasoning);  // between two messages
    has_thought_ = has_thought_ || thinks;
    drops_blanks_ = false;
    sink(text, thinks ? ReplyPart::reasoning : ReplyPart::answer);
  }

  bool has_channels_;
  bool one_answer_;
  State state_ = State::undecided;
  std::string_view close_;  // what ends the present part, if anything does
  std::string_view close_after_label_;
  bool drops_blanks_ = false;
  bool keeps_first_blanks_ = false;
  bool has_thought_ = false;
  std::string held_;
  std::string header_;
  std::string recipient_;
};

}  // namespace gatefold::detail
