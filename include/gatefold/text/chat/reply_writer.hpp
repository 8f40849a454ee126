// Builds a `Reply` from generated tokens, and applies stop strings and the logit filter to its answer only.
#pragma once

#include <cstddef>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../../core/digest.hpp"
#include "../../core/finite.hpp"
#include "../answer.hpp"
#include "../engine/job_setup.hpp"
#include "../tools/call_splitter.hpp"
#include "../tools/filter_cache.hpp"
#include "reply_splitter.hpp"
#include "reply_turn.hpp"

namespace gatefold::detail {

/// Generate with its `options`, `push` each token, and `finish`. The template's options must outlive it.
class ReplyWriter {
 public:
  [[gnu::cold]] ReplyWriter(const JobSetup& setup, const TypedText& prompt, const TemplateOptions& template_options,
                            GenerateOptions options, ReplyCallback on_text, std::string_view cache_group)
      : tokenizer_(*setup.tokenizer),
        format_(*setup.format),
        template_options_(template_options),
        options_(std::move(options)),
        on_text_(std::move(on_text)),
        filter_(std::exchange(options_.filter, nullptr)),
        has_form_(filter_.target<schema::MaskFilter>() != nullptr),
        stops_(stop_strings_for(*setup.info, std::exchange(options_.stop_strings, {}))),
        splitter_(prompt, format_.has_channels, filter_ != nullptr),
        stream_(tokenizer_, {}, {.skip_special_tokens = false}),
        may_open_reasoning_(splitter_.undecided()) {
    if (template_options.tool_syntax) format_.tool_syntax = template_options.tool_syntax;
    ends_ = options_.end_tokens ? *options_.end_tokens : turn_ends(format_, tokenizer_, setup.info->end_tokens);
    options_.sampling = recommended_sampling(*setup.info, options_.sampling);
    options_.end_tokens = ends_;
    digest_.add(prompt.text);
    expect_calls(cache_group);
    if (const auto* form = filter_.target<schema::MaskFilter>()) {
      stream_.keep_blanks(form->counts_first_blanks);
      if (form->counts_first_blanks) splitter_.keep_first_blanks();
    }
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
    split_calls("", true);
    give(stops_.finish(), ReplyPart::answer);
    reply_.tokens = std::move(made.tokens);
    reply_.log_probabilities = std::move(made.log_probabilities);
    reply_.drafted_tokens = made.drafted_tokens;
    reply_.accepted_tokens = made.accepted_tokens;
    reply_.finish = stops_.found() ? Finish::stop_string : made.finish;
    if (!has_form_) reply_.recipient = splitter_.recipient();
    if (calls_) {
      reply_.calls = std::move(calls_->calls);
      reply_.malformed_calls = std::move(calls_->malformed);
    }
    for (ToolCall& call : reply_.calls) {
      digest_.add(call.name);
      if (call.id.empty()) call.id = call_id(digest_.value());
    }
    reply_.message = turn_of(reply_, written_, format_, template_options_);
    reply_.message.control_tokens = wrote_control_tokens(reply_, reply_.message, tokenizer_);
    return std::move(reply_);
  }

 private:
  [[gnu::cold]] void expect_calls(std::string_view cache_group) {
    std::vector<Tool> tools = read_tools(template_options_.tools);
    if (tools.empty()) return refuse_tool_choice(options_);
    const ToolChoice& choice = options_.tool_choice;
    const bool enforced = choice.required || !choice.name.empty();
    if (enforced && filter_) fail<InputError>("a reply cannot have both a filter and a tool_choice");
    if (enforced && !format_.tool_syntax)
      fail<UnsupportedError>(
          "the chat template has no known syntax for tool calls; TemplateOptions::tool_syntax can give it");
    if (!format_.tool_syntax || has_form_) return;
    const ToolSyntax syntax = *format_.tool_syntax;
    check_syntax(syntax);
    if (enforced)
      (format_.has_channels ? options_.filter : filter_) =
          format_.call_filters->get(concat(cache_group.size(), " ", cache_group, template_options_.tools), syntax,
                                    tools, choice, tokenizer_, ends_, format_.has_channels);
    calls_.emplace(syntax, std::move(tools));
  }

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
    if (!unfiltered_) split_calls(text, false);
  }

  void split_calls(std::string_view text, bool last) {
    written_ += text;
    const auto sink = [this](std::string_view piece, ReplyPart part) {
      if (!stops_.found()) part == ReplyPart::answer ? give(stops_.push(piece), part) : give(piece, part);
    };
    if (!calls_) return sink(text, ReplyPart::answer);
    // gpt-oss's header has several spellings. Its syntax has one of them.
    constexpr std::string_view functions = "functions.";
    if (const std::string& to = splitter_.recipient(); to.starts_with(functions) && !std::exchange(addressed_, true)) {
      const ToolSyntax& syntax = calls_->syntax();
      const std::string_view header = syntax.call.substr(0, syntax.call.rfind('$'));
      calls_->push(concat(syntax.open, replace_all(header, "$name", to.substr(functions.size()))), false, sink);
    }
    calls_->push(text, last, sink);
  }

  void give(std::string_view text, ReplyPart part) {
    if (part == ReplyPart::answer) reply_.text += text;
    if (part == ReplyPart::reasoning) reply_.reasoning += text;
    if (on_text_ && goes_on_ && !text.empty()) goes_on_ = on_text_(text, part);
  }

  const Tokenizer& tokenizer_;
  ChatFormat format_;
  const TemplateOptions& template_options_;
  GenerateOptions options_;
  ReplyCallback on_text_;
  LogitFilter filter_;
  bool has_form_;  // the user asks for JSON, a pattern or a choice, so all of the answer is that and none of it a call
  std::vector<Token> ends_;
  StopStrings stops_;
  ReplySplitter splitter_;
  std::optional<CallSplitter> calls_;  // if there are tools
  bool addressed_ = false;             // whether that has had the header of a call on a channel
  std::string written_;                // the answer with its calls
  Digest digest_;                      // of the prompt, from which calls get their ids
  TextStream stream_;
  bool may_open_reasoning_;
  bool unfiltered_ = false;  // whether the filter was kept from the latest token
  bool goes_on_ = true;
  std::size_t before_answer_ = 0;
  Reply reply_;
};

}  // namespace gatefold::detail
