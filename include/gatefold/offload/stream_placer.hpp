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

#include "../models/load.hpp"
#include "../models/packed_model.hpp"
#include "pack_cache.hpp"
#include "predictor_file.hpp"
#include "streamed_bank.hpp"

namespace gatefold::detail {

class StreamPlacer final : public Placer {
 public:
  explicit StreamPlacer(StreamOptions options, Interposer interposer = {})
      : options_(std::move(options)), interposer_(std::move(interposer)) {
    if (options_.readers == 0 || options_.readers > 64) {
      fail<InputError>("a stream has from 1 to 64 readers, not ", options_.readers);
    }
    if (options_.timeline > Timeline::max_events) {
      fail<InputError>("a timeline keeps at most ", Timeline::max_events, " events, not ", options_.timeline);
    }
  }

  [[gnu::cold]] [[nodiscard]] Loaded load(const std::filesystem::path& path, std::span<const Candidate> candidates,
                                          const LoadOptions& options, bool measure) const override {
    std::optional<PredictorFile> trained;  // opened first, since packing takes long
    if (const auto* file = std::get_if<std::filesystem::path>(&options_.predictor)) trained.emplace(*file);
    if (is_packed(path, candidates)) {
      const PackedModel packed{PackedFile(path)};
      const std::size_t index = choose_candidate(packed, candidates);
      const Inventory& model = candidates[index].inventory;
      std::size_t bytes = packed.load(model, options, true, Mapped::experts);
      bytes +=
          slots_for(path, model, [&](std::span<const Parameter> expert) { return extent_in(packed.file(), expert); });
      if (!measure) stream(packed, false, candidates[index], options, trained);
      return {index, bytes};
    }
    const Checkpoint checkpoint(path);
    const std::size_t index = choose_candidate(checkpoint, candidates);
    const Inventory& model = candidates[index].inventory;
    const WeightPlan plan = checkpoint.plan(model, options);
    std::size_t bytes =
        slots_for(path, model, [&](std::span<const Parameter> expert) { return planned_extent(expert, plan.fills()); });
    for (const Fill& fill : plan.fills()) bytes += fill.target->is_expert_matrix() ? 0 : fill.bytes();
    if (measure) return {index, bytes};
    const LoadOptions quiet{.threads = options.threads, .executor = options.executor, .stop = options.stop};
    PackCache(options_, checkpoint, model, plan.fills(), options).use([&](const PackedFile& file) {
      stream(PackedModel(file), true, candidates[index], quiet, trained);
    });
    return {index, bytes};
  }

 private:
  using ExtentOf = FunctionRef<ExpertExtent(std::span<const Parameter> expert)>;

  /// The memory for experts. Throws `InputError`.
  [[nodiscard]] std::size_t slots_for(const std::filesystem::path& path, const Inventory& model,
                                      ExtentOf extent_of) const {
    if (model.mixtures.empty()) fail<InputError>(shown(path), ": has no experts to stream");
    std::vector<ExpertExtent> extents;
    for (const Mixture& mixture : model.mixtures) {
      for (std::size_t expert = 0; expert < mixture.experts; ++expert) {
        extents.push_back(extent_of(model.parameters_of(mixture, expert)));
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

  void stream(const PackedModel& packed, bool disposable, const Candidate& candidate, const LoadOptions& options,
              const std::optional<PredictorFile>& trained) const {
    packed.load(candidate.inventory, options, false, Mapped::experts);
    const Inventory model = candidate.relist(candidate.model);  // with the optional parameters that it has now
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
        std::make_shared<const Stream>(model, packed.file(), disposable, options_, std::move(predictor), interposer_);
    for (std::size_t layer = 0; const Mixture& mixture : model.mixtures) {
      *mixture.bank = std::make_shared<const StreamedBank>(shared, layer++);
    }
    for (const Parameter& parameter : model.parameters) {
      if (parameter.is_expert_matrix()) parameter.matrix->placed = true;
    }
  }

  StreamOptions options_;
  Interposer interposer_;
};

}  // namespace gatefold::detail
