// Keeps the filters of the latest required tool calls, since making one takes longer than many tokens do.
#pragma once

#include <cstddef>
#include <deque>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "call_grammar.hpp"

namespace gatefold::detail {

class CallFilterCache {
 public:
  /// The result of `call_filter`, which leaves `tools` as that does. `source` is a text that differs if the tools do.
  [[gnu::cold]] LogitFilter get(std::string source, const ToolSyntax& syntax, std::vector<Tool>& tools,
                                const ToolChoice& choice, const Tokenizer& tokenizer, std::span<const Token> ends,
                                bool has_channels) {
    for (const std::string_view part :
         {std::string_view(choice.name), syntax.open, syntax.before, syntax.call, syntax.between, syntax.close,
          syntax.argument, syntax.separator, syntax.arguments_key, syntax.quote, syntax.id_mark})
      source += concat(" ", part.size(), " ", part);
    source += syntax.python ? " python" : "";
    for (const Token end : ends) source += concat(" ", end);

    std::unique_lock lock(mutex_);
    for (const Entry& entry : entries_) {
      if (entry.source != source || &entry.tokenizer.codec() != &tokenizer.codec()) continue;
      tools = entry.tools;
      return entry.filter;
    }
    lock.unlock();
    LogitFilter filter = call_filter(syntax, tools, choice, tokenizer, ends, has_channels);
    lock.lock();
    if (entries_.size() == capacity) entries_.pop_front();
    entries_.push_back({std::move(source), tokenizer, tools, filter});
    return filter;
  }

 private:
  static constexpr std::size_t capacity = 8;

  struct Entry {
    std::string source;
    Tokenizer tokenizer;
    std::vector<Tool> tools;
    LogitFilter filter;
  };

  std::mutex mutex_;
  std::deque<Entry> entries_;
};

}  // namespace gatefold::detail
