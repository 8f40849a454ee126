// Generates the answers to many prompts at once.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "../runtime/batch.hpp"
#include "generate.hpp"

namespace gatefold {

/// Options for answering many prompts at once. `Answer` is `Generation` or `Reply`.
template <class Answer>
struct ManyOptions {
  std::size_t at_once = 16;  ///< how many prompts are in progress at once; when one finishes, the next starts

  /// Called with each finished answer and the index of its prompt.
  std::function<void(std::size_t index, const Answer& answer)> on_answer{};

  /// Called for each prompt before generation starts, to change that prompt's copy of the options, such as its seed,
  /// filter or length. A `progress` set here counts that prompt's tokens. A `stop` set here cancels the whole call,
  /// unless that prompt's answer has already finished.
  std::function<void(std::size_t index, GenerateOptions& options)> adjust{};
};

/// Options of `generate_many`.
using GenerateManyOptions = ManyOptions<Generation>;

namespace detail {

/// Turns the tokens of one prompt's answer into what the caller gets.
template <class Answer>
struct Listener {
  std::function<bool(Token)> on_token;
  std::function<Answer(Generation)> finish;
};

/// The work of `generate_many` and `reply_many`.
template <class Model, class Answer>
class ManyAnswers {
 public:
  /// Is called as a prompt joins the batch, and may change that prompt's options.
  using Listen = FunctionRef<Listener<Answer>(std::size_t index, GenerateOptions& options)>;

  /// Refuses what it can before any work.
  ManyAnswers(Batch<Model>& batch, std::span<const std::vector<Token>> prompts, const GenerateOptions& options,
              const ManyOptions<Answer>& many)
      : batch_(batch), prompts_(prompts), shared_(options), many_(many), options_(prompts.size(), options) {
    if (many.at_once == 0) fail<InputError>("at_once must be at least 1");
    const std::size_t context = idle_.emplace_back(batch.session()).context();
    for (std::size_t index = 0; index < prompts.size(); ++index) {
      options_[index].progress = nullptr;  // the shared one counts answers
      if (many.adjust) many.adjust(index, options_[index]);
      static_cast<void>(Sampler(options_[index].sampling));
      if (prompts[index].empty()) fail<InputError>("prompts[", index, "] is empty");
      if (prompts[index].size() > context) {
        fail<ContextFullError>("prompts[", index, "] has ", prompts[index].size(), " tokens, but the context holds ",
                               context);
      }
    }
  }

  [[nodiscard]] std::span<const GenerateOptions> options() const { return options_; }

  std::vector<Answer> run(Listen listen) {
    std::vector<Answer> answers(prompts_.size());
    for (std::size_t done = 0; done < prompts_.size();) {
      while (begun_ < prompts_.size() && active_.size() < many_.at_once) begin_next(listen);
      auto logits = forward();
      const std::size_t width = logits.shape()[1];
      sample_ahead(logits.data(), width);
      for (float* row = logits.data(); Active & one : active_) {
        const std::span<float> own(std::exchange(row, row + width), width);
        if (one.answer.goes_on())
          one.next = {one.answer.draw(one.session.runner(), own, one.listener.on_token).value_or(0)};
        one.ended = !one.answer.goes_on();
        if (!one.ended) continue;
        answers[one.index] = one.listener.finish(std::move(one.answer.result));
        idle_.push_back(std::move(one.session));
        if (many_.on_answer) many_.on_answer(one.index, answers[one.index]);
        if (++done; shared_.progress) shared_.progress(done, prompts_.size());
      }
      active_.remove_if([](const Active& one) { return one.ended; });
    }
    return answers;
  }

 private:
  /// One prompt's answer, while it grows.
  struct Active {
    std::size_t index;
    Listener<Answer> listener;
    AnswerTokens answer;
    Session<Model> session;
    std::vector<Token> next;  // to feed
    std::size_t reported;     // the prompt's tokens that its progress callback has been told of
    bool ended = false;
  };

  void begin_next(Listen listen) {
    const std::size_t index = begun_++;
    GenerateOptions& options = options_[index];
    throw_if_stopped(shared_.stop, "generation");
    if (idle_.empty()) idle_.push_back(batch_.session());
    Session<Model> session = std::move(idle_.back());
    idle_.pop_back();
    session.reset();
    const std::span<const Token> first =
        begin_prompt(session, prompts_[index], {.progress = options.progress, .stop = options.stop});
    const std::size_t reported = reads_source(session) ? prompts_[index].size() : 0;
    Listener<Answer> listener = listen(index, options);
    AnswerTokens answer(session, options);
    active_.push_back(
        {index, std::move(listener), std::move(answer), std::move(session), {first.begin(), first.end()}, reported});
  }

  typename Session<Model>::Rows forward() {
    std::vector<typename Batch<Model>::Step> steps;
    for (Active& one : active_) steps.push_back({one.session, one.next});
    between_passes();
    const auto after_pass = [this](std::size_t /*done*/, std::size_t /*total*/) { between_passes(); };
    return batch_.forward(steps, {.progress = after_pass, .stop = shared_.stop});
  }

  /// Samples the answers side by side, on the batch's threads.
  void sample_ahead(const float* logits, std::size_t width) {
    std::vector<Active*> all;
    all.reserve(active_.size());
    for (Active& one : active_) all.push_back(&one);
    all.front()->session.runner().work().run(all.size(), [&](std::size_t at, std::size_t /*worker*/) {
      all[at]->answer.sample_ahead(all[at]->session.runner(), {logits + at * width, width});
    });
  }

  /// Serves each prompt's own progress callback and stop token.
  void between_passes() {
    for (Active& one : active_) {
      const GenerateOptions& options = options_[one.index];
      const std::size_t total = prompts_[one.index].size();
      const auto fed = static_cast<std::size_t>(std::min<std::uint64_t>(one.session.position(), total));
      if (options.progress && fed > one.reported) options.progress(one.reported = fed, total);
      throw_if_stopped(options.stop, "generation");
    }
  }

  Batch<Model>& batch_;
  std::span<const std::vector<Token>> prompts_;
  const GenerateOptions& shared_;
  const ManyOptions<Answer>& many_;
  std::vector<GenerateOptions> options_;
  std::vector<Session<Model>> idle_;
  std::list<Active> active_;
  std::size_t begun_ = 0;
};

}  // namespace detail

/// Answers the prompts with continuous batching. Each gets the same tokens as from `generate` in a new session. The
/// `progress` callback counts finished answers.
///
/// Throws as `generate` does. If a prompt is empty or longer than the context, it throws before generating anything.
template <class Model>
std::vector<Generation> generate_many(Batch<Model>& batch, std::span<const std::vector<Token>> prompts,
                                      const GenerateOptions& options = {}, const GenerateManyOptions& many = {}) {
  detail::ManyAnswers work(batch, prompts, options, many);
  for (const GenerateOptions& own : work.options()) {
    if (!own.stop_strings.empty()) fail<InputError>("stop strings need a tokenizer");
  }
  return work.run([](std::size_t /*index*/, GenerateOptions& /*own*/) {
    return detail::Listener<Generation>{nullptr, [](Generation made) { return made; }};
  });
}

/// Like the overload above, but also decodes each answer into its `text`.
template <class Model>
std::vector<Generation> generate_many(Batch<Model>& batch, const Tokenizer& tokenizer,
                                      std::span<const std::vector<Token>> prompts, const GenerateOptions& options = {},
                                      const GenerateManyOptions& many = {}) {
  const bool source = detail::ref_to(batch.model()).source.vocabulary != 0;
  return detail::ManyAnswers(batch, prompts, options, many).run([&](std::size_t index, GenerateOptions& own) {
    const auto text =
        std::make_shared<detail::AnswerText>(tokenizer, source ? std::span<const Token>() : prompts[index],
                                             detail::stop_strings_for(batch.model().info, own.stop_strings));
    const auto on_token = [text](Token token) {
      text->push(token);
      return !text->stopped();
    };
    const auto finish = [text](Generation made) {
      text->finish(made);
      return made;
    };
    return detail::Listener<Generation>{on_token, finish};
  });
}

/// Like the overload above, but takes the prompts as text.
template <class Model>
std::vector<Generation> generate_many(Batch<Model>& batch, const Tokenizer& tokenizer,
                                      std::span<const std::string> prompts, const GenerateOptions& options = {},
                                      const GenerateManyOptions& many = {}) {
  std::vector<std::vector<Token>> tokens;
  for (const std::string& prompt : prompts)
    tokens.push_back(prompt.empty() ? std::vector<Token>() : tokenizer.encode(prompt));
  return generate_many(batch, tokenizer, tokens, options, many);
}

}  // namespace gatefold
