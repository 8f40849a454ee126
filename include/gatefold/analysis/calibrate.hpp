// Runs sample texts through a model, so that its weights can be rounded with less loss.
#pragma once

#include <cstddef>
#include <memory>
#include <stop_token>
#include <vector>

#include "../runtime/session.hpp"
#include "calibration/rounding.hpp"

namespace gatefold {

/// The options of `calibrate`.
struct CalibrationOptions {
  SessionOptions session{};  ///< of the session that runs the samples; it cannot have an observer
  Progress progress{};       ///< counts samples
  std::stop_token stop{};    ///< makes it throw `Cancelled`
};

/// Runs each sample from a fresh start, and gathers what every matrix is given. Pass the result as
/// `LoadOptions::calibration` when you load the same checkpoint again. The model may be in q8, which is faster and
/// serves as well. An encoder-decoder gets each sample as its source too.
///
/// `samples` is a range of what `Session::forward` takes. The result takes up to two bytes for each weight.
///
/// Throws as `Session::forward` does; `InputError` if there is no sample; or `UnsupportedError` for offloaded experts.
template <Runnable Model, std::ranges::sized_range Samples>
Calibration calibrate(const Model& model, const Samples& samples, CalibrationOptions options = {}) {
  if (std::ranges::empty(samples)) fail<InputError>("calibrate needs at least one sample");
  if (options.session.observer != nullptr) fail<InputError>("calibrate uses the session's observer itself");
  const detail::Inventory inventory = detail::inventory_to_read(model);
  if (std::ranges::any_of(inventory.parameters, &detail::Parameter::offloaded))
    fail<UnsupportedError>("calibrate needs the experts in memory; load the model without LoadOptions::experts");
  detail::CalibrationRecorder recorder(inventory);
  options.session.observer = &recorder;
  Session session{model, options.session};
  for (std::size_t done = 0; const auto& sample : samples) {
    if (options.progress) options.progress(done++, std::ranges::size(samples));
    session.reset();
    if constexpr (std::constructible_from<typename Session<Model>::Source, decltype(sample)>) {
      if (session.takes_source()) session.set_source(sample, {.stop = options.stop});
    }
    session.forward_all(sample, {.stop = options.stop});
  }
  if (options.progress) options.progress(std::ranges::size(samples), std::ranges::size(samples));
  return {std::make_shared<const detail::CalibratedRounding>(recorder.take_records())};
}

}  // namespace gatefold
