// Loads a model so that its experts are streamed.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "../checkpoint/load_target.hpp"
#include "../checkpoint/packed/packed_model.hpp"
#include "pack_cache.hpp"
#include "predictor_file.hpp"
#include "streamed_bank.hpp"

namespace gatefold::detail {

class StreamLoader final : public ExpertLoader {
 public:
  explicit StreamLoader(StreamOptions options, ReaderWrapper wrap_reader = {})
      : options_(std::move(options)), wrap_reader_(std::move(wrap_reader)) {
    if (options_.readers == 0 || options_.readers > 64) {
      fail<InputError>("a stream has from 1 to 64 readers, not ", options_.readers);
    }
    if (options_.timeline > Timeline::max_events) {
      fail<InputError>("a timeline keeps at most ", Timeline::max_events, " events, not ", options_.timeline);
    }
  }

  [[gnu::cold]] std::size_t load(const std::filesystem::path& path, LoadTarget& target, const LoadOptions& options,
                                 bool measure) const override {
    std::optional<PredictorFile> trained;  // opened first, since packing takes long
    if (const auto* file = std::get_if<std::filesystem::path>(&options_.predictor)) trained.emplace(*file);
    if (target.is_packed(path)) {
      const PackedModel packed(PackedFile(path), target.families);
      const Inventory model = target.choose(packed);
      std::size_t bytes = packed.load(model, options, true, Mapped::experts);
      bytes +=
          slots_for(path, model, [&](std::span<const Parameter> expert) { return extent_in(packed.file(), expert); });
      if (!measure) stream(packed, false, target.chosen, options, trained);
      return bytes;
    }
    Checkpoint checkpoint(path, target.families);
    const Inventory model = target.choose(checkpoint);
    const WeightPlan plan = checkpoint.plan(model, options);
    std::size_t bytes =
        slots_for(path, model, [&](std::span<const Parameter> expert) { return planned_extent(expert, plan.fills()); });
    for (const Fill& fill : plan.fills()) bytes += fill.target->is_expert_matrix() ? 0 : fill.bytes();
    if (measure) return bytes;
    const LoadOptions quiet{.threads = options.threads, .executor = options.executor, .stop = options.stop};
    PackCache(options_, checkpoint, model, plan.fills(), options).use([&](const PackedFile& file) {
      stream(PackedModel(file, target.families), true, target.chosen, quiet, trained);
    });
    return bytes;
  }

 private:
  using ExtentOf = FunctionRef<ExpertExtent(std::span<const Parameter> expert)>;

  /// The memory for experts. Throws `InputError`.
  [[nodiscard]] std::size_t slots_for(const std::filesystem::path& path, const Inventory& model,
                                      ExtentOf extent_of) const {
    if (model.moe_layers.empty()) fail<InputError>(shown(path), ": has no experts to stream");
    std::vector<ExpertExtent> extents;
    for (const MoeLayer& moe : model.moe_layers) {
      for (std::size_t expert = 0; expert < moe.experts; ++expert) {
        extents.push_back(extent_of(model.parameters_of(moe, expert)));
      }
    }
    if (std::ranges::none_of(model.parameters, &Parameter::is_expert_matrix))
      fail<InputError>(shown(path), ": its experts have no Linear part, and only such matrices are streamed");
    return slots_bytes(extents, options_.memory);
  }

  /// Of an expert that is yet to be packed.
  static ExpertExtent planned_extent(std::span<const Parameter> expert, std::span<const Fill> fills) {
    auto fill = std::ranges::lower_bound(fills, expert.data(), {}, &Fill::target);
    std::size_t end = 0;
    for (std::size_t offset = 0; fill != fills.end() && fill->target < expert.data() + expert.size(); ++fill) {
      offset += round_up(fill->bytes(), cache_line);
      if (fill->target->is_expert_matrix()) end = offset;
    }
    return {0, round_up(end, SystemFile::direct_unit)};
  }

  void stream(const PackedModel& packed, bool disposable, const PartsRef& chosen, const LoadOptions& options,
              const std::optional<PredictorFile>& trained) const {
    packed.load(chosen.inventory(), options, false, Mapped::experts);
    const Inventory model = chosen.inventory();  // with the optional parameters that it has now
    std::shared_ptr<const Predictor> predictor;
    if (trained) {
      predictor = trained->load(model);
    } else if (const auto* own = std::get_if<std::shared_ptr<const Predictor>>(&options_.predictor)) {
      predictor = *own;
    } else {
      const std::vector<Gate> gates = gates_of(model);
      predictor = std::make_shared<LinearPredictor>(gates, LinearPredictor::own_gates(gates), 0.15F);
    }
    const auto shared =
        std::make_shared<const Stream>(model, packed.file(), disposable, options_, std::move(predictor), wrap_reader_);
    for (std::size_t layer = 0; const MoeLayer& moe : model.moe_layers) {
      *moe.bank = std::make_shared<const StreamedBank>(shared, layer++);
    }
    for (const Parameter& parameter : model.parameters) {
      if (parameter.is_expert_matrix()) parameter.matrix->offloaded = true;
    }
  }

  StreamOptions options_;
  ReaderWrapper wrap_reader_;
};

}  // namespace gatefold::detail
