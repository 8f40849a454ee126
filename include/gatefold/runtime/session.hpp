// A session runs one sequence through a model, and holds all that changes meanwhile.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include "../core/token.hpp"
#include "../module/any_model.hpp"
#include "../tensor/tensor.hpp"
#include "runner.hpp"
#include "session_options.hpp"

namespace gatefold {

/// What a session can run.
template <class M>
concept Runnable = Layer<M> || TokenLayer<M> || std::derived_from<M, AnyModel>;

namespace detail {

/// A view of anything that has a session's input, for the length of a call.
template <class T, std::size_t... Extents>
struct Feed {
  using Value = T;

  View<const T, dynamic, Extents...> view;

  template <class Source>
    requires std::convertible_to<const Source&, View<const T, dynamic, Extents...>>
  Feed(const Source& source) : view(source) {}

  Feed(std::initializer_list<T> values) : view(values) {}
};

template <class Model>
struct FeedOf {
  using type = Feed<Token>;
};

template <Layer Model>
struct FeedOf<Model> {
  using type = Feed<float, Model::input_width>;
};

/// Without an encoder, the source is what cross-attention reads.
template <class Model>
struct SourceOf {
  using type = std::conditional_t<std::derived_from<Model, AnyModel>, Feed<Token>, Feed<float, dynamic>>;
};

template <class Model>
  requires(traits_of<Model>.encoder_decoder)
struct SourceOf<Model> : FeedOf<decltype(Model::encoder)> {};

}  // namespace detail

/// Owns the layers' state (their KV caches, say), the scratch and the threads for one sequence. The constructor sets
/// them up, so our layers allocate nothing in a pass. One thread at a time may use a session; any number of sessions
/// may share a model.
///
/// Input that is refused changes nothing. If a call is cancelled, or a layer or callback throws, the session keeps the
/// chunks that were complete, and `position` tells how many rows that is.
template <Runnable Model>
class Session {
 public:
  /// Tokens or rows: a `Tensor`, a `View`, an xtensor container, a range such as a `std::vector`, or a list in braces.
  using Feed = typename detail::FeedOf<Model>::type;

  /// The same for `set_source`: what the encoder takes or, if there is none, rows of two axes.
  using Source = typename detail::SourceOf<Model>::type;

  /// What `forward` returns.
  using Rows = Tensor<float, dynamic, Model::output_width>;

  /// The model must outlive the session and not change meanwhile. Once it has been moved or assigned to, the session's
  /// calls throw `InputError`. So does this, if a parameter is not set or the options do not fit the model.
  explicit Session(const Model& model, const SessionOptions& options = {})
      : model_(&model), runner_(detail::ref_to(model), options) {}

  explicit Session(const Model&& model, const SessionOptions& options = {}) = delete;

  /// @private
  Session(detail::Runner runner, const Model& model) : model_(&model), runner_(std::move(runner)) {}

  /// A second session with the same options, threads and sequence, which then goes its own way. The two share the
  /// pages of their KV caches until one of them writes to a page.
  [[nodiscard]] Session fork() const { return {runner_.fork(), *model_}; }

  /// Starts a new sequence, whose cross-attention reads this source. It runs the encoder, and computes the keys and
  /// values once. `reset` and `rewind` keep them. Throws as `forward` does; if a layer throws, no source is left.
  void set_source(const Source& source, const ForwardOptions& options = {}) {
    const auto& shape = source.view.shape();
    if (shape.back() == 0) fail<InputError>("the source is empty");
    runner_.set_source({.width = shape.size() == 1 ? 0 : shape.back()}, source.view.data(), shape[0], options);
  }

  /// Continues the sequence. A language model returns one row, the logits after the last token; any other layer returns
  /// a row for each of the input's. Throws `InputError` for empty input or a token out of range, and
  /// `ContextFullError`.
  ///
  /// An encoder, or any model with bidirectional attention, keeps nothing: each call is a sequence of its own.
  Rows forward(const Feed& input, const ForwardOptions& options = {}) {
    return results(input, runner_.model().gives_logits && options.lengths.empty() ? 1 : input.view.shape()[0], options);
  }

  /// Like `forward`, and always returns a row for each of the input's.
  Rows forward_all(const Feed& input, const ForwardOptions& options = {}) {
    return results(input, input.view.shape()[0], options);
  }

  /// Like `forward`, and allocates nothing. `out` gets the last results, as many as it has rows: from none to all.
  void forward_into(const Feed& input, Output<Model::output_width> out, const ForwardOptions& options) {
    check_width(input);
    detail::check_shape("output", std::array{dynamic, runner_.model().output_width}, out.shape());
    runner_.forward(input.view.data(), input.view.shape()[0], out.data(), out.shape()[0], options);
  }

  /// The same without options. A model that `runs_in_steps` then runs as fixed-size code.
  void forward_into(const Feed& input, Output<Model::output_width> out) {
    if constexpr (runs_in_steps<Model>) {
      forward_into(std::span(input.view.data(), input.view.size()), std::span(out.data(), out.size()));
    } else {
      forward_into(input, out, {});
    }
  }

  /// The same for plain ranges, such as a `std::array` or a `std::span`. It saves the 20 ns that two views cost.
  template <detail::RangeOf<const float> In, detail::RangeOf<float> Out>
    requires runs_in_steps<Model>
  [[gnu::always_inline]] void forward_into(const In& input, Out&& out) {
    if (std::size(input) == Model::input_width && std::size(out) == Model::output_width) [[likely]]
      return forward_step(std::data(input), std::data(out));
    forward_steps({std::data(input), std::size(input)}, {std::data(out), std::size(out)});
  }

  /// Whether `forward_into` runs a row as fixed-size code. The model must be one that `runs_in_steps`, in f32 and with
  /// no adapter or bank. The session must have no observer, `top_k` or masked expert, and its SIMD path must be the one
  /// that the calling file is compiled for.
  [[nodiscard]] bool uses_steps() const {
    return runs_in_steps<Model> && runner_.can_step(detail::simd::arithmetic<detail::simd::Native>);
  }

  /// Forgets the last `count` positions. If a layer no longer has its state of that point, the next call first replays
  /// earlier input. An endless session of fixed memory can go back by the last chunk that it completed. Throws
  /// `InputError` if it cannot, and then changes nothing.
  void rewind(std::uint64_t count) { runner_.rewind(count); }

  /// When `forward` goes on from that position, the session copies the state of its recurrent layers and keeps the
  /// pages of its windows. A later rewind to there or beyond replays from there at the earliest. Each of the slots 0 to
  /// 3 holds one snapshot, which takes memory of its own. Throws `InputError` if the position has passed.
  void snapshot_at(std::uint64_t position, std::size_t slot = 0) { runner_.snapshot_at(position, slot); }

  /// Forgets all positions.
  void reset() { runner_.rewind(position()); }

  /// The tokens or rows fed so far.
  [[nodiscard]] std::uint64_t position() const { return runner_.position(); }

  /// The most positions that it holds, or `endless`.
  [[nodiscard]] std::size_t context() const { return runner_.plan().context; }

  /// The tokens fed so far, until the next change. With the option `context = endless` it keeps only the latest, 4096
  /// or more.
  [[nodiscard]] std::span<const Token> tokens() const { return runner_.tokens(); }

  /// The model that it runs. Throws `InputError` if that was moved, assigned to or destroyed.
  [[nodiscard]] const Model& model() const {
    runner_.check_usable();
    return *model_;
  }

  /// The values in a row of its results: for a language model, the vocabulary.
  [[nodiscard]] std::size_t output_width() const { return runner_.model().output_width; }

  /// Whether `forward` needs `set_source` before it.
  [[nodiscard]] bool takes_source() const { return runner_.plan().source_width != 0; }

  /// The name of the SIMD path that it runs on.
  [[nodiscard]] std::string_view simd() const { return runner_.kernels().name; }

  /// The threads that it runs on.
  [[nodiscard]] std::size_t threads() const { return runner_.plan().needs.workers; }

  /// @private
  [[nodiscard]] detail::Runner& runner() { return runner_; }
  /// @private
  [[nodiscard]] const detail::Runner& runner() const { return runner_; }

  /// @private
  void check_width(const Feed& input) const {
    if constexpr (decltype(input.view)::extents.back() == dynamic && decltype(input.view)::rank == 2)
      detail::check_shape("input", std::array{dynamic, runner_.model().input.width}, input.view.shape());
  }

 private:
  static bool are_apart(const float* in, const float* out) {
    constexpr std::size_t in_bytes = Model::input_width * sizeof(float);
    constexpr std::size_t out_bytes = Model::output_width * sizeof(float);
    const std::uintptr_t distance = reinterpret_cast<std::uintptr_t>(out) - reinterpret_cast<std::uintptr_t>(in);
    return distance + (out_bytes - 1) >= in_bytes + (out_bytes - 1);  // one comparison, as a negative distance wraps
  }

  // It ends in one call or the other and makes no further one, so it saves no registers.
  [[gnu::always_inline]] void forward_step(const float* in, float* out) {
    detail::StepWindow* window = runner_.ready_window();
    if (window != nullptr && are_apart(in, out)) [[likely]]
      return window->run(in, out, *model_);
    open_and_step(in, out);
  }

  [[gnu::noinline]] void open_and_step(const float* in, float* out) {
    detail::StepWindow* window = runner_.open_steps(detail::simd::arithmetic<detail::simd::Native>);
    window != nullptr&& are_apart(in, out) ? window->run(in, out, *model_) : runner_.forward(in, 1, out, 1);
  }

  [[gnu::noinline]] void forward_steps(std::span<const float> in, std::span<float> out) {
    const std::size_t rows = in.size() / Model::input_width;
    if (rows == 0 || in.size() != rows * Model::input_width || out.size() != rows * Model::output_width ||
        !uses_steps() || !detail::steps_are_faster<Model>(rows) || rows > runner_.room() ||
        detail::overlap(std::as_bytes(in), std::as_bytes(out)))
      return forward_into(in, out, {});
    for (std::size_t row = 0; row < rows; ++row)
      forward_step(&in[row * Model::input_width], &out[row * Model::output_width]);
  }

  [[gnu::noinline]] Rows results(const Feed& input, std::size_t wanted, const ForwardOptions& options) {
    runner_.check_input(input.view.data(), input.view.shape()[0], options);
    Rows rows(std::array{wanted, runner_.model().output_width});
    forward_into(input, rows, options);
    return rows;
  }

  const Model* model_;
  detail::Runner runner_;
};

/// Runs a layer once, in a session of its own, and returns a row for each of the input's. Unless the options say
/// otherwise, that has just the context that it needs, and runs on the calling thread.
template <Runnable Model>
typename Session<Model>::Rows run(const Model& model, const typename Session<Model>::Feed& input,
                                  SessionOptions options = {}) {
  options.context = options.context.value_or(std::max<std::size_t>(input.view.shape()[0], 1));
  options.threads = std::max<std::size_t>(options.threads, 1);
  return Session(model, options).forward_all(input);
}

/// The memory of a model's present weights, and of a session with those options.
template <Runnable Model>
Memory memory_needed(const Model& model, const SessionOptions& options = {}) {
  return detail::session_memory(detail::ref_to(model), options);
}

}  // namespace gatefold
