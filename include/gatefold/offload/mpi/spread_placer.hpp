// Loads a model on all ranks at once, each with its own share.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "../../models/checkpoint.hpp"
#include "../../models/load.hpp"
#include "../../models/model_digest.hpp"
#include "../../models/packed_model.hpp"
#include "../gates.hpp"
#include "../trace_routes.hpp"
#include "exchange.hpp"
#include "owners.hpp"

namespace gatefold::detail {

/// A checkpoint of any kind, as the fills of a model's parameters.
class OpenedWeights {
 public:
  OpenedWeights(const std::filesystem::path& path, std::span<const Candidate> candidates, const LoadOptions& options) {
    if (is_packed(path, candidates)) {
      index = choose_candidate(packed_.emplace(PackedFile(path)), candidates);
      fills = packed_->plan(candidates[index].inventory, options, Mapped::none).first;
    } else {
      index = choose_candidate(checkpoint_.emplace(path), candidates);
      const WeightPlan plan = checkpoint_->plan(candidates[index].inventory, options);
      fills.assign(plan.fills().begin(), plan.fills().end());
    }
    if (candidates[index].inventory.mixtures.empty()) fail<InputError>(shown(path), ": has no experts to spread");
  }

  OpenedWeights(const OpenedWeights&) = delete;
  OpenedWeights& operator=(const OpenedWeights&) = delete;
  ~OpenedWeights() = default;

  /// Of the type, the settings, the formats and each parameter's first row, but for experts that are stored transposed.
  /// No rank reads all the weights.
  [[nodiscard]] std::string digest(const Inventory& model) const {
    Digest digest;
    digest.add(Json(model.structure).dump());
    digest.add(settings_of(model).dump());
    std::vector<float> row;
    for (const Fill& fill : fills) {
      digest.add(name_of(fill.format));
      if (fill.at_once && fill.target->of_expert) continue;
      const std::size_t columns = fill.target->columns();
      const std::size_t rows = fill.at_once ? fill.target->rows() : 1;
      row.assign(fill.panel_source ? panel_bytes(fill.format, columns) / sizeof(float) : rows * columns, 0);
      if (fill.panel_source) {
        fill.panel_source(0, 1, reinterpret_cast<std::byte*>(row.data()));
      } else {
        fill.source(0, rows, row.data());
      }
      digest.add(std::as_bytes(std::span(row)));
    }
    return digest.text();
  }

  /// Runs some of `fills`.
  void load(std::span<const Fill> own, const LoadOptions& options) const {
    const auto executor = choose_executor(options.executor, options.threads);
    if (!packed_) return fill_parameters(own, *executor, options.progress, options.stop);
    std::vector<const Parameter*> targets;
    for (const Fill& fill : own) targets.push_back(fill.target);
    packed_->verify_and_fill(targets, own, Mapped::none, *executor, options);
  }

  std::size_t index = 0;  ///< of the candidate
  std::vector<Fill> fills;

 private:
  std::optional<PackedModel> packed_;
  std::optional<Checkpoint> checkpoint_;
};

class SpreadPlacer final : public Placer {
 public:
  SpreadPlacer(MPI_Comm ranks, std::filesystem::path trace) : ranks_(ranks), trace_(std::move(trace)) {}

  [[gnu::cold]] [[nodiscard]] Loaded load(const std::filesystem::path& path, std::span<const Candidate> candidates,
                                          const LoadOptions& options, bool measure) const override {
    const auto exchange = std::make_shared<Exchange>(ranks_);
    const Link& link = exchange->link;
    std::unique_ptr<OpenedWeights> weights;
    std::string digest;
    std::string traced_routers;
    std::vector<std::size_t> counts;
    std::vector<std::uint64_t> loads;
    link.together([&] {
      weights = std::make_unique<OpenedWeights>(path, candidates, options);
      const Inventory& model = candidates[weights->index].inventory;
      digest = weights->digest(model);
      for (const Mixture& mixture : model.mixtures) {
        counts.push_back(mixture.experts);
        loads.resize(loads.size() + mixture.experts);
      }
      if (link.rank() == 0 && !trace_.empty()) traced_routers = count_uses(counts, loads);
    });
    if (const auto [rank, call] = link.first_to_differ(measure ? "memory_needed" : "load"); rank != 0)
      fail<InputError>("rank 0 calls ", call == "load" ? "memory_needed" : "load", " while rank ", rank, " calls ",
                       call);
    if (const std::size_t rank = link.first_to_differ(digest).first; rank != 0)
      fail<MismatchError>("rank ", rank, " has another checkpoint than rank 0, or loads it in another format");
    link.broadcast(std::as_writable_bytes(std::span(loads)));

    const Candidate& candidate = candidates[weights->index];
    std::size_t bytes = 0;
    link.together([&] {
      const std::vector<Fill> fills =
          share(*exchange, candidate.inventory, weights->fills, deal_experts(loads, counts, link.size()));
      for (const Fill& fill : fills) bytes += fill.bytes();
      if (measure) return;
      weights->load(fills, options);
      const Inventory model = candidate.relist(candidate.model);
      if (!traced_routers.empty() && traced_routers != routers_digest(gates_of(model))) refuse_trace();
      install(exchange, model);
    });
    if (!measure) exchange->open();
    return {weights->index, bytes};
  }

 private:
  [[noreturn]] void refuse_trace() const { fail<MismatchError>(shown(trace_), ": is the trace of another model"); }

  /// Returns the digest of the trace's routers.
  std::string count_uses(std::span<const std::size_t> counts, std::span<std::uint64_t> loads) const {
    const TraceRoutes trace(trace_);
    if (trace.routers.empty() || trace.layers != counts.size() || trace.layers * trace.experts != loads.size())
      refuse_trace();
    for (const std::size_t id : trace.uses) ++loads[id];
    return trace.routers;
  }

  /// The fills of this rank: its experts, and on rank 0 all that is no expert.
  static std::vector<Fill> share(Exchange& exchange, const Inventory& model, std::vector<Fill> fills,
                                 std::span<const std::size_t> owners) {
    std::vector<std::size_t> owner_of(model.parameters.size());
    for (const Mixture& mixture : model.mixtures) {
      exchange.layers.push_back({nullptr, {owners.data(), owners.data() + mixture.experts}, mixture.top_k});
      for (std::size_t expert = 0; expert < mixture.experts; ++expert) {
        const std::span<const Parameter> own = model.parameters_of(mixture, expert);
        std::fill_n(owner_of.begin() + (own.data() - model.parameters.data()), own.size(), owners[expert]);
      }
      owners = owners.subspan(mixture.experts);
    }
    for (const Fill& fill : fills) {
      if (fill.target->is_expert_matrix()) fill.target->matrix->format = fill.format;  // of those that it lacks too
    }
    std::erase_if(fills, [&](const Fill& fill) {
      return owner_of[static_cast<std::size_t>(fill.target - model.parameters.data())] != exchange.link.rank();
    });
    for (const Fill& fill : fills) exchange.own_bytes += fill.target->is_expert_matrix() ? fill.bytes() : 0;
    return fills;
  }

  static void install(const std::shared_ptr<Exchange>& exchange, const Inventory& model) {
    for (std::size_t layer = 0; const Mixture& mixture : model.mixtures) {
      Inventory ignored;
      exchange->layers[layer].own = mixture.copy_experts(mixture.self, ignored);
      if (!exchange->layers[layer].own)
        fail<UnsupportedError>("the experts of ", mixture.name, " cannot be copied, and so not be spread");
      *mixture.bank = std::make_shared<const SpreadBank>(exchange, layer++);
    }
    for (const Parameter& parameter : model.parameters) {
      if (parameter.matrix != nullptr && (parameter.of_expert || exchange->link.rank() != 0))
        parameter.matrix->placed = true;
    }
  }

  MPI_Comm ranks_;
  std::filesystem::path trace_;
};

}  // namespace gatefold::detail
