// Builds a `Reply` from generated tokens, and applies stop strings and the logit filter to its answer only.
#pragma once

#include <cstddef>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../../core/finite.hpp"
#include "../chat_template.hpp"
#include "reply.hpp"
#include "reply_splitter.hpp"

namespace gatefold::detail {

/// Generate with its `options`, `push` each token, and `finish`. The tokenizer must outlive it.
class ReplyWriter {
 public:
  [[gnu::cold]] ReplyWriter(const Tokenizer& tokenizer, const ChatFormat& format, const TypedText& prompt,
                            const ModelInfo& info, GenerateOptions options, ReplyCallback on_text = {})
      : tokenizer_(tokenizer),
        options_(std::move(options)),
        on_text_(std::move(on_text)),
        filter_(std::exchange(options_.filter, nullptr)),
        ends_(options_.end_tokens ? *options_.end_tokens : turn_ends(format, tokenizer, info.end_tokens)),
        stops_(stop_strings_for(info, std::exchange(options_.stop_strings, {}))),
        splitter_(prompt, format.has_channels, filter_ != nullptr),
        stream_(tokenizer, {}, {.skip_special_tokens = false}),
        may_open_reasoning_(splitter_.undecided()) {
    options_.sampling = recommended_sampling(info, options_.sampling);
    options_.end_tokens = ends_;
    if (filter_)
      options_.filter = [this](std::span<float> logits, std::span<const Token> made) { filter(logits, made); };
  }

  ReplyWriter(const ReplyWriter&) = delete;
  ReplyWriter& operator=(const ReplyWriter&) = delete;
  ~ReplyWriter() = default;

  [[nodiscard]] const GenerateOptions& options() const { return options_; }

  /// Returns whether to go on.
  bool push(Token token) {
    if (has_text(tokenizer_, token)) split(stream_.push(token));
    return goes_on_ && !stops_.found();
  }

  [[gnu::cold]] Reply finish(Generation made) {
    split(stream_.finish());
    splitter_.finish([this](std::string_view text, ReplyPart part) { sort_out(text, part); });
    give(stops_.finish(), ReplyPart::answer);
    reply_.tokens = std::move(made.tokens);
    reply_.log_probabilities = std::move(made.log_probabilities);
    reply_.drafted_tokens = made.drafted_tokens;
    reply_.accepted_tokens = made.accepted_tokens;
    reply_.finish = stops_.found() ? Finish::stop_string : made.finish;
    reply_.recipient = splitter_.recipient();
    return std::move(reply_);
  }

 private:
  void filter(std::span<float> logits, std::span<const Token> generated) {
    if (may_open_reasoning_ && generated.empty()) return filter_first(logits);
    unfiltered_ = !splitter_.answering();
    if (!unfiltered_) return filter_(logits, generated.subspan(before_answer_));
    // The reply must not end before the filter has had its say.
    before_answer_ = generated.size() + 1;
    for (const Token end : ends_) {
      if (const auto id = static_cast<std::size_t>(end); id < logits.size()) logits[id] = minus_infinity;
    }
  }

  /// The first token of a reply may still open the reasoning.
  void filter_first(std::span<float> logits) const {
    std::vector<std::pair<std::size_t, float>> kept;
    for (const ReasoningTags& tags : reasoning_tags) {
      const auto id = static_cast<std::size_t>(tokenizer_.find(tags.open).value_or(std::numeric_limits<Token>::max()));
      if (id < logits.size()) kept.emplace_back(id, logits[id]);
    }
    filter_(logits, {});
    for (const auto& [id, logit] : kept) logits[id] = logit;
  }

  void split(std::string_view piece) {
    splitter_.push(piece, [this](std::string_view text, ReplyPart part) { sort_out(text, part); });
  }

  void sort_out(std::string_view text, ReplyPart part) {
    if (part == ReplyPart::reasoning) return give(text, part);
    // A token that closes the reasoning may have more text, which the filter would never see.
    if (!unfiltered_) give(stops_.push(text), part);
  }

  void give(std::string_view text, ReplyPart part) {
    (part == ReplyPart::answer ? reply_.text : reply_.reasoning) += text;
    if (on_text_ && goes_on_ && !text.empty()) goes_on_ = on_text_(text, part);
  }

  const Tokenizer& tokenizer_;
  GenerateOptions options_;
  ReplyCallback on_text_;
  LogitFilter filter_;
  std::vector<Token> ends_;
  StopStrings stops_;
  ReplySplitter splitter_;
  TextStream stream_;
  bool may_open_reasoning_;
  bool unfiltered_ = false;  // whether the filter was kept from the latest token
  bool goes_on_ = true;
  std::size_t before_answer_ = 0;
  Reply reply_;
};

}  // namespace gatefold::detail
