// Runs the sequences of several sessions through one forward pass.
#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>
#include <span>
#include <vector>

#include "batch_runner.hpp"
#include "session.hpp"

namespace gatefold {

/// Continues many sessions at once, so that each weight is read once for all of them. Any session of the model can
/// take part in any call, and gets the bits that it would get alone. One thread at a time may use a batch.
template <Runnable Model>
class Batch {
 public:
  /// What one session is to be fed.
  class Step {
   public:
    /// It copies the input, which has any length. The session must last, and stay where it is, until the call. It has
    /// the batch's `top_k`, `masked_experts` and `simd`, and no observer but the batch's.
    Step(Session<Model>& session, const typename Session<Model>::Feed& input)
        : session_(&session),
          values_(input.view.data(), input.view.data() + input.view.size()),
          rows_(input.view.shape()[0]) {
      session.check_width(input);
    }

   private:
    friend Batch;

    Session<Model>* session_;
    std::vector<typename Session<Model>::Feed::Value> values_;
    std::size_t rows_;
  };

  /// The model must outlive the batch. Throws as the constructor of `Session` does, and `InputError` for an encoder.
  explicit Batch(const Model& model, const BatchOptions& options = {})
      : model_(&model), runner_(detail::ref_to(model), options) {}

  explicit Batch(const Model&& model, const BatchOptions& options = {}) = delete;

  /// A new session with the batch's options, which shares its threads.
  [[nodiscard]] Session<Model> session() const { return {runner_.new_session(), *model_}; }

  /// The model that it runs. Throws `InputError` if that was moved, assigned to or destroyed.
  [[nodiscard]] const Model& model() const {
    runner_.check_usable();
    return *model_;
  }

  /// Returns a row for each step: the result after its last token. Of `options`, progress and stop apply. Throws as
  /// `Session::forward` does, and `MismatchError` for a session that does not fit. If any step is refused, no session
  /// changes; after a cancellation each holds the rows that were complete.
  typename Session<Model>::Rows forward(std::span<const Step> steps, const ForwardOptions& options = {}) {
    std::vector<detail::BatchStep> erased;
    erased.reserve(steps.size());
    for (const Step& step : steps) erased.push_back({&step.session_->runner(), step.values_.data(), step.rows_});
    typename Session<Model>::Rows rows(std::array{steps.size(), runner_.model().output_width});
    runner_.forward(erased, rows.data(), options);
    return rows;
  }

  /// The same, for steps in braces.
  typename Session<Model>::Rows forward(std::initializer_list<Step> steps, const ForwardOptions& options = {}) {
    return forward(std::span(steps.begin(), steps.size()), options);
  }

  /// @private
  [[nodiscard]] detail::BatchRunner& runner() { return runner_; }

 private:
  const Model* model_;
  detail::BatchRunner runner_;
};

}  // namespace gatefold
