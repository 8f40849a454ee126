// Splits a streamed answer into its content and its tool calls.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../chat/reply.hpp"
#include "call_parser.hpp"

namespace gatefold::detail {

class CallSplitter {
 public:
  using Sink = FunctionRef<void(std::string_view, ReplyPart)>;

  std::vector<ToolCall> calls;
  std::vector<MalformedCall> malformed;

  CallSplitter(const ToolSyntax& syntax, std::vector<Tool> tools) : syntax_(syntax), tools_(std::move(tools)) {}

  [[nodiscard]] const ToolSyntax& syntax() const { return syntax_; }

  /// With `last`, nothing is held back.
  [[gnu::cold]] void push(std::string_view piece, bool last, Sink sink) {
    held_ += piece;
    for (bool goes_on = true; goes_on;) {
      try {
        if (state_ == State::content) {
          goes_on = read_content(last, sink);
        } else {
          goes_on = state_ == State::broken ? skip_broken(last) : read_call(last, sink);
        }
      } catch (const TextEnds&) {
        return;
      }
    }
  }

 private:
  enum class State : std::uint8_t { content, first_call, next_call, broken };

  /// Where the next mark that opens calls begins, from there on, and its length.
  [[nodiscard]] std::pair<std::size_t, std::size_t> find_open(std::size_t from) const {
    std::pair<std::size_t, std::size_t> first{std::string::npos, 0};
    for (const std::string_view open : {syntax_.open, syntax_.other_open}) {
      if (!open.empty()) first = std::min(first, {held_.find(open, from), open.size()});
    }
    return first;
  }

  /// Without a mark, only a tool's name or the key of its arguments tells a call from an answer in JSON.
  [[nodiscard, gnu::cold]] bool is_bare_call(bool last) const try {
    LooseReader text(held_, last);
    if (!text.take("{")) return false;
    text.take(R"("type": "function",)");
    if (!text.take(R"("name":)") || !text.sees("\"")) return false;
    if (std::ranges::any_of(tools_, [&](const Tool& tool) { return text.sees(Json(tool.name).dump()); })) return true;
    std::string name;
    text.value(name);
    return text.take(concat(R"(, ")", syntax_.arguments_key, R"(":)"));
  } catch (const InputError&) {
    return false;
  }

  /// These three return whether the state has changed.
  [[gnu::cold]] bool read_content(bool last, Sink sink) {
    auto [at, size] = find_open(0);
    if (syntax_.open.empty() && !has_content_ && is_bare_call(last)) at = size = 0;
    std::string_view clear = std::string_view(held_).substr(0, at);
    if (at == std::string::npos && !last)
      clear.remove_suffix(std::max(begun_at_end(clear, syntax_.open), begun_at_end(clear, syntax_.other_open)));
    if (at != std::string::npos || !last || !calls.empty()) clear = without_last_blanks(clear);
    if (const std::string_view text = has_content_ || calls.empty() ? clear : without_first_blanks(clear);
        !text.empty()) {
      has_content_ = true;
      sink(text, ReplyPart::answer);
    }
    held_.erase(0, at != std::string::npos ? at : clear.size());
    if (at == std::string::npos) return false;
    state_ = State::first_call;
    open_size_ = size;
    return true;
  }

  /// It reads the unfinished call from its start each time.
  [[gnu::cold]] bool read_call(bool last, Sink sink) {
    LooseReader text(std::string_view(held_).substr(open_size_), last, syntax_.quote);
    const auto place = [&] { return held_.size() - text.rest.size(); };
    CallParser parser(text, syntax_, tools_);
    std::size_t begin = 0;  // the marks around a list belong to none of its calls
    try {
      if (state_ == State::first_call) {
        text.expect(syntax_.before);
      } else if (syntax_.between.empty() || !text.take(syntax_.between)) {
        if (!last || !without_first_blanks(text.rest).empty()) text.expect(syntax_.close);
        held_.erase(0, place());
        state_ = State::content;
        return true;
      }
      if (!syntax_.close.empty()) begin = place();
      parser.read();
    } catch (const TextEnds&) {
      stream(parser.call, sink);
      return false;
    } catch (const InputError& error) {
      state_ = State::broken;
      error_ = parser.error.empty() ? error.what() : parser.error;
      read_ = place();
      return true;
    }
    if (parser.error.empty()) {
      stream(parser.call, sink);
      calls.push_back(std::move(parser.call));
    } else {
      report(begin, place(), parser.error);
    }
    held_.erase(0, place());
    start_anew(State::next_call);
    return true;
  }

  /// A mark in the part that could be read is only quoted there, and opens no call.
  [[gnu::cold]] bool skip_broken(bool last) {
    const std::size_t blanks = held_.size() - without_first_blanks(held_).size();
    const std::size_t end = find_open(std::max(blanks + 1, read_)).first;
    if (end == std::string::npos && !last) return false;
    report(0, end, error_);
    held_.erase(0, end);
    start_anew(State::content);
    return true;
  }

  void report(std::size_t begin, std::size_t end, const std::string& error) {
    const std::string_view text = std::string_view(held_).substr(begin, end - begin);
    malformed.push_back({std::string(without_last_blanks(without_first_blanks(text))), error});
  }

  void start_anew(State state) {
    state_ = state;
    open_size_ = streamed_ = 0;
    named_ = false;
  }

  void stream(const ToolCall& call, Sink sink) {
    if (call.name.empty()) return;
    if (!std::exchange(named_, true)) sink(call.name, ReplyPart::call_name);
    if (call.arguments.size() > streamed_)
      sink(std::string_view(call.arguments).substr(std::exchange(streamed_, call.arguments.size())),
           ReplyPart::call_arguments);
  }

  ToolSyntax syntax_;
  std::vector<Tool> tools_;
  State state_ = State::content;
  std::string held_;
  bool has_content_ = false;
  std::size_t open_size_ = 0;  // of the mark that `held_` begins with
  bool named_ = false;         // whether the unfinished call's name was streamed
  std::size_t streamed_ = 0;   // bytes of its arguments
  std::string error_;          // of a broken call
  std::size_t read_ = 0;       // bytes of it, before that error
};

}  // namespace gatefold::detail
