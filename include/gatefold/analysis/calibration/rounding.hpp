// Changes how a loader rounds its matrices: with error feedback, and to more bits where they matter.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <stop_token>
#include <utility>
#include <vector>

#include "../../checkpoint/options.hpp"
#include "../../module/fill.hpp"
#include "../../module/weight_format.hpp"
#include "feedback.hpp"
#include "recorder.hpp"

namespace gatefold::detail {

class CalibratedRounding final : public Rounding {
 public:
  explicit CalibratedRounding(MatrixRecords records) : records_(std::move(records)) {}

  [[gnu::cold]] void adjust(std::span<Fill> fills, const LoadOptions& options) const override {
    const Format wanted = options.weights.value_or(Format::f32);
    if (!has_spans(wanted) || wanted == Format::q8)
      fail<InputError>("a calibration needs LoadOptions::weights to be q6, q4 or q3");
    std::vector<Fill*> matrices;
    for (Fill& fill : fills) {
      if (!fill.target->keeps_format() && fill.source) matrices.push_back(&fill);
    }
    for (const Fill* fill : matrices) static_cast<void>(record_of(*fill));
    if (matrices.size() < records_.size()) {
      fail<MismatchError>("the calibration is for ", records_.size(), " matrices, but ", matrices.size(),
                          " are to be rounded: it is of another model, or the file is quantised already; calibrate the "
                          "original checkpoint");
    }
    promote_experts(matrices, wanted);
    for (Fill* fill : matrices) {
      const std::shared_ptr<const Moments> moments = record_of(*fill).moments;
      if (!moments || fill->format == Format::q8 || !has_spans(fill->format)) continue;
      fill->panel_source = [plain = *fill, moments, stop = options.stop](std::size_t, std::size_t, std::byte* panels) {
        round_matrix(plain, *moments, stop, panels);
      };
      fill->at_once = true;
    }
  }

 private:
  [[nodiscard]] const MatrixRecord& record_of(const Fill& fill) const {
    const Parameter& target = *fill.target;
    const auto found = records_.find(target.name);
    if (found == records_.end() || found->second.rows != target.rows() || found->second.columns != target.columns()) {
      fail<MismatchError>("the calibration is of another model, which has no ", target.name, " of ", target.rows(),
                          " by ", target.columns());
    }
    return found->second;
  }

  /// Gives the next wider format to the experts that matter most for their size. None gets fewer bits than was asked
  /// for, since another text may depend on an expert that this one hardly reached.
  void promote_experts(std::vector<Fill*> fills, Format wanted) const {
    std::erase_if(fills, [&](const Fill* fill) { return fill->format != wanted || record_of(*fill).importance <= 0; });
    const auto worth = [&](const Fill* fill) {
      return record_of(*fill).importance / static_cast<double>(fill->target->size());
    };
    std::sort(fills.begin(), fills.end(),
              [&](const Fill* a, const Fill* b) { return std::pair(worth(b), a) < std::pair(worth(a), b); });
    std::size_t room = 0;
    for (const Fill* fill : fills) room += fill->bytes() / 7;  // Granite in q4 then stays smaller than in Q4_K_M
    const Format wider = widened(wanted);
    for (Fill* fill : fills) {
      const std::size_t more = fill->target->bytes(wider) - fill->bytes();
      if (more > room) break;
      room -= more;
      fill->format = wider;
    }
  }

  static void round_matrix(const Fill& plain, const Moments& moments, const std::stop_token& stop, std::byte* panels) {
    const Kernels& kernels = find_kernels<true>();
    const SpanCoding& coding = span_coding_of(plain.format);
    const std::size_t rows = plain.target->rows();
    const std::size_t columns = plain.target->columns();
    const std::size_t step = plain.at_once ? rows : panel_rows;
    const auto check = [&] { throw_if_stopped(stop, "loading"); };
    std::vector<float> weights(step * columns);
    for (const Moments::Section& section : moments.sections()) {
      const FeedbackFactors factors(kernels, moments, section, check);
      const ErrorFeedback feedback = factors.feedback();
      for (std::size_t row = 0; row < rows; row += panel_rows) {
        check();
        if (row % step == 0) plain.source(row, std::min(step, rows - row), weights.data());
        const WeightRows part{&weights[row % step * columns + section.first], std::min(panel_rows, rows - row),
                              std::min(section.width, columns - section.first), columns};
        std::byte* panel = panels + matrix_bytes(plain.format, row, columns) + panel_bytes(plain.format, section.first);
        if (!kernels.pack_spans(coding, part, &feedback, panel)) plain.refuse_rows(row, part.count);
      }
    }
  }

  MatrixRecords records_;
};

}  // namespace gatefold::detail
