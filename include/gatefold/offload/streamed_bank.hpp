// The bank that runs a model's experts from its packed file.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <system_error>
#include <utility>
#include <vector>

#include "../core/per_process.hpp"
#include "../module/expert_bank.hpp"
#include "../module/inventory.hpp"
#include "expert_cache.hpp"
#include "expert_file.hpp"
#include "predictor.hpp"
#include "token_scheduler.hpp"

namespace gatefold::detail {

/// The pages that hold an expert's matrices, which refer to that file.
inline ExpertExtent extent_in(const PackedFile& packed, std::span<const Parameter> expert) {
  std::uint64_t begin = UINT64_MAX;
  std::uint64_t end = 0;
  for (const Parameter& parameter : expert) {
    if (parameter.matrix == nullptr) continue;
    const std::uint64_t offset = packed.offset_of(parameter.matrix->memory.get());
    begin = std::min(begin, offset / SystemFile::direct_unit * SystemFile::direct_unit);
    end = std::max(end, offset + parameter.bytes(parameter.format()));
  }
  if (end == 0) return {0, 0};
  return {begin, round_up(static_cast<std::size_t>(end - begin), SystemFile::direct_unit)};
}

/// What the MoE layers of one model share. It runs a copy of their experts, whose matrices it points at the slots.
class Stream {
 public:
  [[nodiscard]] auto to_cache() const {
    return [this](std::size_t layer, std::span<const float> chances) { cache().set_prediction(layer, chances); };
  }

  /// The matrices of the model's experts refer to `packed`. If that is `disposable`, as in the cache of packed
  /// checkpoints, it is removed once it turns out to be damaged.
  [[gnu::cold]] Stream(const Inventory& model, const PackedFile& packed, bool disposable, const StreamOptions& options,
                       std::shared_ptr<const Predictor> predictor, const ReaderWrapper& wrap_reader)
      : file_(packed, options.direct), disposable_(disposable), predictor_(std::move(predictor)) {
    std::vector<ExpertExtent> extents;
    std::vector<std::size_t> counts;
    for (const MoeLayer& moe : model.moe_layers) {
      Inventory copy;
      banks_.push_back(moe.copy_experts(moe.list, copy));
      if (!banks_.back())
        fail<UnsupportedError>("the experts of ", moe.name, " cannot be copied, and so not be streamed");
      counts.push_back(moe.experts);
      const std::size_t each = copy.parameters.size() / moe.experts;
      for (std::size_t expert = 0; expert < moe.experts; ++expert) {
        extents.push_back(add_expert(std::span(copy.parameters).subspan(expert * each, each), packed));
      }
    }
    most_experts_ = *std::max_element(counts.begin(), counts.end());
    verified_ = std::vector<std::atomic<bool>>(extents.size());
    ExpertReader reader = [this](std::uint64_t offset, std::span<std::byte> out) { file_.read(offset, out); };
    if (wrap_reader) reader = wrap_reader(reader);
    cache_ = std::make_unique<PerProcess<ExpertCache>>([=, this] {
      return std::make_unique<ExpertCache>(
          Slots(extents, counts, options), options, reader,
          [this](std::size_t id, const std::byte* place) { point_at(id, place); },
          [this](std::size_t id) { verify(id); });
    });
    if (cache().slots().holds_all()) predictor_ = nullptr;  // all are read at once, and stay
  }

  [[nodiscard]] ExpertCache& cache() const { return cache_->get(); }
  [[nodiscard]] const ExpertFile& file() const { return file_; }

  /// The first layer that a session plans speaks for all.
  void plan(Plan& plan) const {
    PlanState& state = state_of(plan);
    for (const PassHook& hook : state.hooks) {
      if (hook.self == this) return;
    }
    state.hooks.push_back({this, show_tokens, arrange});
    state.bank_bytes += cache().slots().bytes();
    const Scratch outer = std::exchange(state.scratch, {});
    const std::size_t states = state.states.size();
    plan.take<ExpertGroup>(2 * most_experts_);
    if (predictor_) predictor_->plan(plan);
    for (StateSpec& spec : std::span(state.states).subspan(states)) spec.of_predictor = true;
    state.spare_scratch += std::exchange(state.scratch, outer).total();
  }

  void run(std::size_t layer, View<const float, dynamic, dynamic> routed, View<const float, dynamic, dynamic> in,
           std::span<const ExpertGroup> groups, View<float, dynamic, dynamic> out, Pass pass) const {
    const std::span<ExpertGroup> lists = pass.take<ExpertGroup>(2 * groups.size());
    std::copy(groups.begin(), groups.end(), lists.begin());
    ExpertCache::Need need(cache(), layer, in.shape()[0], lists.first(groups.size()), lists.last(groups.size()));
    predict(pass, [&](Pass own) { predictor_->on_rows(layer, routed, to_cache(), own); });
    for (auto whole = need.next(); !whole.empty(); whole = need.next()) {
      const auto start = Timeline::Clock::now();
      banks_[layer]->run(in, whole, out, pass);
      cache().timeline().add(Timeline::Kind::experts, start, layer, whole.size());
    }
  }

 private:
  struct PlacedMatrix {
    MatrixData* matrix;
    std::size_t offset;  // within its expert's extent
  };

  ExpertExtent add_expert(std::span<const Parameter> parameters, const PackedFile& packed) {
    const ExpertExtent extent = extent_in(packed, parameters);
    std::vector<PlacedMatrix>& own = matrices_.emplace_back();
    for (const Parameter& parameter : parameters) {
      if (parameter.matrix == nullptr) continue;
      own.push_back({parameter.matrix,
                     static_cast<std::size_t>(packed.offset_of(parameter.matrix->memory.get()) - extent.offset)});
      parameter.matrix->memory = nullptr;
    }
    return extent;
  }

  void point_at(std::size_t id, const std::byte* place) const {
    for (const auto& [matrix, offset] : matrices_[id]) matrix->memory = {std::shared_ptr<void>(), place + offset};
  }

  /// Hashing each read would slow decoding, so an expert that was whole once is trusted while its file is untouched.
  void verify(std::size_t id) const {
    if (verified_[id] && !file_.was_touched()) return;
    try {
      for (const auto& [matrix, offset] : matrices_[id]) {
        if (matrix->verify) matrix->verify(matrix->memory.get());
      }
    } catch (const DamagedFile& damage) {
      if (!disposable_) throw;
      std::error_code ignored;
      std::filesystem::remove(file_.path(), ignored);
      fail<DamagedFile>(damage.what(), "; load the model again, which packs it anew");
    }
    verified_[id] = true;
  }

  static void show_tokens(const void* stream, std::span<const Token> tokens, Pass pass) {
    const auto& self = *static_cast<const Stream*>(stream);
    self.predict(pass, [&](Pass own) { self.predictor_->on_tokens(tokens, self.to_cache(), own); });
  }

  /// A predictor with caches writes each token there now, and the same again when its pass has come.
  static void arrange(const void* stream, std::span<const PendingSequence> waiting, std::size_t group,
                      std::span<std::size_t> order, FunctionRef<Pass(std::span<const Segment>)> pass_over) {
    const auto& self = *static_cast<const Stream*>(stream);
    const Eviction& all = self.cache().slots().eviction();
    const std::size_t experts = all.first_of(all.layers());
    std::vector<float> chances(waiting.size() * experts);
    for (float* row = chances.data(); const PendingSequence& one : waiting) {
      const auto keep = [&](std::size_t layer, std::span<const float> said) {
        all.check_forecast(layer, said.size());
        std::copy(said.begin(), said.end(), row + all.first_of(layer));
      };
      self.predict(pass_over({&one.segment, 1}),
                   [&](Pass own) { self.predictor_->on_tokens({&one.token, 1}, keep, own); });
      row += experts;
    }
    group_alike(chances, group, order);
  }

  /// An observer sees none of the predictor's layers.
  void predict(Pass pass, FunctionRef<void(Pass)> call) const {
    if (!predictor_) return;
    state_of(pass).observer = nullptr;
    call(pass.outside_layers());
  }

  ExpertFile file_;
  bool disposable_;
  std::shared_ptr<const Predictor> predictor_;
  std::vector<std::shared_ptr<const ExpertBank>> banks_;
  std::vector<std::vector<PlacedMatrix>> matrices_;
  std::size_t most_experts_ = 0;
  mutable std::vector<std::atomic<bool>> verified_;
  std::unique_ptr<PerProcess<ExpertCache>> cache_;  // last, since its threads use the others
};

class StreamedBank final : public ExpertBank {
 public:
  StreamedBank(std::shared_ptr<const Stream> stream, std::size_t layer) : stream_(std::move(stream)), layer_(layer) {}

  [[nodiscard]] const std::shared_ptr<const Stream>& stream() const { return stream_; }

  void plan(Plan& plan) const override { stream_->plan(plan); }

  void run(View<const float, dynamic, dynamic> in, std::span<const ExpertGroup> groups,
           View<float, dynamic, dynamic> out, Pass pass) const override {
    run_routed(in, in, groups, out, pass);
  }

  void run_routed(View<const float, dynamic, dynamic> routed, View<const float, dynamic, dynamic> in,
                  std::span<const ExpertGroup> groups, View<float, dynamic, dynamic> out, Pass pass) const override {
    stream_->run(layer_, routed, in, groups, out, pass);
  }

 private:
  std::shared_ptr<const Stream> stream_;
  std::size_t layer_;
};

}  // namespace gatefold::detail
