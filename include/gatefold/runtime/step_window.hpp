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
  std::uint8_t arithmetic = 0;
  Segment segment{};
  std::vector<float> rows;  ///< their input, if a rewind may have to replay it
  std::vector<StateSlot> states;
  std::optional<Pass> pass;

  /// One more row.
  template <class Model>
  void run(const Model& model, const float* in, float* out) {  // NOLINT(readability-non-const-parameter): it is written
    using In = FixedRow<Model::input_width>;
    const In given(std::span<const float, Model::input_width>(in, Model::input_width));
    const In x = In::from_vectors([&](std::size_t v) {
      return simd::flush_below<simd::Native>(given.vectors[v], std::numeric_limits<float>::min());
    });
    Step step(*pass, taken, true, states);  // NOLINT(bugprone-unchecked-optional-access): an open window has one
    model.step(x, step).copy_to(std::span<float, Model::output_width>(out, Model::output_width));
    if (!rows.empty()) std::memcpy(&rows[taken * Model::input_width], in, Model::input_width * sizeof(float));
    ++taken;
  }
};

}  // namespace gatefold::detail
