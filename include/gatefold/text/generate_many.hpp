// Generates the answers to many prompts at once.
#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <iterator>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "../core/inline.hpp"
#include "../runtime/batch.hpp"
#include "chat/reply.hpp"
#include "engine/job_setup.hpp"
#include "request.hpp"

#ifndef GATEFOLD_COMPILED_TEXT
#include "engine/scheduler.hpp"
#endif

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

/// `fill` gives each request its prompt or its messages.
std::vector<Reply> answer_all(BatchRunner& batch, const JobSetup& setup, std::size_t count,
                              FunctionRef<void(std::size_t, Request&)> fill, const GenerateOptions& options,
                              const ManyOptions<Reply>& many);

#ifndef GATEFOLD_COMPILED_TEXT
GATEFOLD_INLINE std::vector<Reply> answer_all(BatchRunner& batch, const JobSetup& setup, std::size_t count,
                                              FunctionRef<void(std::size_t, Request&)> fill,
                                              const GenerateOptions& options, const ManyOptions<Reply>& many) {
  if (many.at_once == 0) fail<InputError>("at_once must be at least 1");
  const Runner empty = batch.new_session();
  std::vector<std::unique_ptr<Job>> jobs(count);
  for (std::size_t index = 0; index < count; ++index) {
    Request request{.options = options};
    request.options.progress = nullptr;  // the shared one counts answers
    if (many.adjust) many.adjust(index, request.options);
    request.options.drafter = nullptr;
    fill(index, request);
    jobs[index] = make_job(setup.for_session(empty), std::move(request), {}, concat("prompts[", index, "]"));
  }

  std::vector<Reply> replies(count);
  Scheduler scheduler(*setup.info, empty, SlotPool(empty, endless, 1), &batch, many.at_once, empty.plan().chunk);
  for (std::size_t begun = 0, done = 0; done < count; scheduler.step(options.stop)) {
    throw_if_stopped(options.stop, "generation");
    for (; begun < count && scheduler.waiting() < many.at_once; ++begun) {
      scheduler.add(std::move(jobs[begun]), [&, index = begun](Reply reply, const std::exception_ptr& error) {
        if (error) std::rethrow_exception(error);
        replies[index] = std::move(reply);
        if (many.on_answer) many.on_answer(index, replies[index]);
        if (++done; options.progress) options.progress(done, count);
      });
    }
  }
  return replies;
}
#endif

inline std::vector<Generation> generate_all(BatchRunner& batch, const JobSetup& setup,
                                            std::span<const std::vector<Token>> prompts, const GenerateOptions& options,
                                            const GenerateManyOptions& many) {
  ManyOptions<Reply> own{.at_once = many.at_once};
  if (many.on_answer) own.on_answer = [&](std::size_t index, const Reply& reply) { many.on_answer(index, reply); };
  if (many.adjust) own.adjust = [&](std::size_t index, GenerateOptions& its) { many.adjust(index, its); };
  std::vector<Reply> replies = answer_all(
      batch, setup, prompts.size(), [&](std::size_t index, Request& request) { request.tokens = prompts[index]; },
      options, own);
  return {std::make_move_iterator(replies.begin()), std::make_move_iterator(replies.end())};
}

}  // namespace detail

/// Answers the prompts with continuous batching. Each gets the same tokens as from `generate` in a new session. The
/// `progress` callback counts finished answers.
///
/// Throws as `generate` does. If a prompt is empty or longer than the context, it throws before generating anything.
template <class Model>
std::vector<Generation> generate_many(Batch<Model>& batch, std::span<const std::vector<Token>> prompts,
                                      const GenerateOptions& options = {}, const GenerateManyOptions& many = {}) {
  return detail::generate_all(batch.runner(), {&batch.model().info, nullptr, nullptr}, prompts, options, many);
}

/// Like the overload above, but also decodes each answer into its `text`.
template <class Model>
std::vector<Generation> generate_many(Batch<Model>& batch, const Tokenizer& tokenizer,
                                      std::span<const std::vector<Token>> prompts, const GenerateOptions& options = {},
                                      const GenerateManyOptions& many = {}) {
  return detail::generate_all(batch.runner(), {&batch.model().info, &tokenizer, nullptr}, prompts, options, many);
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
