// transformers' clean_up_tokenization_spaces, for streamed text.
#pragma once

#include <array>
#include <cstddef>
#include <iterator>
#include <string>
#include <string_view>
#include <utility>

namespace gatefold::detail {

/// Removes the spaces before punctuation and English contractions. It holds back text that may begin such a place.
class SpaceCleanup {
 public:
  /// Gives what is settled once `text` follows. With `last`, that is all the rest.
  std::string push(std::string text, bool last) {
    for (std::size_t rule = 0; rule < held_.size(); ++rule) {
      const auto [from, to] = rules[rule];
      const std::string input = held_[rule].append(text);
      std::string_view rest = input;
      text.clear();
      for (std::size_t at = rest.find(from); at != std::string_view::npos; at = rest.find(from)) {
        text.append(rest.substr(0, at)).append(to);
        rest.remove_prefix(at + from.size());
      }
      std::size_t open = last ? 0 : from.size() - 1;
      while (!rest.ends_with(from.substr(0, open))) --open;
      text.append(rest.substr(0, rest.size() - open));
      held_[rule] = from.substr(0, open);
    }
    return text;
  }

 private:
  /// Each works on the result of the one before.
  static constexpr std::pair<std::string_view, std::string_view> rules[] = {
      {" .", "."},     {" ?", "?"},   {" !", "!"},   {" ,", ","},     {" ' ", "'"},
      {" n't", "n't"}, {" 'm", "'m"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};

  std::array<std::string, std::size(rules)> held_;
};

}  // namespace gatefold::detail
