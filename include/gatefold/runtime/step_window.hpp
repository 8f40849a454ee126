// A pass whose rows arrive one call at a time, so that a small model pays for a session's bookkeeping once for many.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "../module/step.hpp"

namespace gatefold::detail {

struct StepWindow {
  std::size_t taken = 0;  ///< rows that the states have seen, and the sequence not yet
  std::size_t size = 0;   ///< 0 while it is closed
  /// One more row has begun to change the states. It stays set if a layer throws. A handler would do too, but g++ keeps
  /// no row in a register inside a `try`.
  bool unfinished = false;
  std::uint8_t arithmetic = 0;
  Segment segment{};
  std::vector<float> rows;  ///< their input, if a rewind may have to replay it
  std::vector<StateSlot> states;
  std::optional<Pass> pass;

  [[nodiscard]] bool has_room() const { return taken != size && !unfinished; }

  /// One more row.
  template <class Model>
  // NOLINTNEXTLINE(readability-non-const-parameter): it is written
  [[gnu::noinline, gnu::flatten]] void run(const float* in, float* out, const Model& model) {
    using In = FixedRow<Model::input_width>;
    const In given(std::span<const float, Model::input_width>(in, Model::input_width));
    const In x = In::from_vectors([&](std::size_t v) {
      return simd::flush_below<simd::Native>(given.vectors[v], std::numeric_limits<float>::min());
    });
    if (!rows.empty()) std::memcpy(&rows[taken * Model::input_width], in, Model::input_width * sizeof(float));
    unfinished = true;
    Step step(*pass, taken, true, states);  // NOLINT(bugprone-unchecked-optional-access): an open window has one
    model.step(x, step).copy_to(std::span<float, Model::output_width>(out, Model::output_width));
    unfinished = false;
    ++taken;
  }
};

}  // namespace gatefold::detail
