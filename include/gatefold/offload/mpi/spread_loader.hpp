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

#include "../../checkpoint/checkpoint.hpp"
#include "../../checkpoint/load_target.hpp"
#include "../../checkpoint/model_digest.hpp"
#include "../../checkpoint/packed/packed_model.hpp"
#include "../gates.hpp"
#include "../trace_routes.hpp"
#include "exchange.hpp"
#include "owners.hpp"

namespace gatefold::detail {

/// A checkpoint of any kind, as the fills of a model's parameters.
class OpenedWeights {
 public:
  OpenedWeights(const std::filesystem::path& path, LoadTarget& target, const LoadOptions& options) {
    if (target.is_packed(path)) {
      model = target.choose(packed_.emplace(PackedFile(path), target.families));
      fills = packed_->plan(model, options, Mapped::none).first;
    } else {
      model = target.choose(checkpoint_.emplace(path, target.families));
      const WeightPlan plan = checkpoint_->plan(model, options);
      fills.assign(plan.fills().begin(), plan.fills().end());
    }
    if (model.moe_layers.empty()) fail<InputError>(shown(path), ": has no experts to spread");
  }

  OpenedWeights(const OpenedWeights&) = delete;
  OpenedWeights& operator=(const OpenedWeights&) = delete;
  ~OpenedWeights() = default;

  /// Of the type, the settings, the formats and each parameter's first row, but for experts that are stored transposed.
  /// No rank reads all the weights.
  [[nodiscard]] std::string digest() const {
    Digest digest;
    digest.add(Json(std::map<std::string, std::string>(model.structure.begin(), model.structure.end())).dump());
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
    if (!packed_) return fill_parameters(own, find_kernels<true>, *executor, options.progress, options.stop);
    std::vector<const Parameter*> targets;
    for (const Fill& fill : own) targets.push_back(fill.target);
    packed_->verify_and_fill(targets, own, Mapped::none, *executor, options);
  }

  Inventory model;
  std::vector<Fill> fills;

 private:
  std::optional<PackedModel> packed_;
  std::optional<Checkpoint> checkpoint_;
};

class SpreadLoader final : public ExpertLoader {
 public:
  SpreadLoader(MPI_Comm ranks, std::filesystem::path trace) : ranks_(ranks), trace_(std::move(trace)) {}

  [[gnu::cold]] std::size_t load(const std::filesystem::path& path, LoadTarget& target, const LoadOptions& options,
                                 bool measure) const override {
    const auto exchange = std::make_shared<Exchange>(ranks_);
    const Link& link = exchange->link;
    std::unique_ptr<OpenedWeights> weights;
    std::string digest;
    std::string traced_routers;
    std::vector<std::size_t> counts;
    std::vector<std::uint64_t> loads;
    link.together([&] {
      weights = std::make_unique<OpenedWeights>(path, target, options);
      const Inventory& model = weights->model;
      digest = weights->digest();
      for (const MoeLayer& moe : model.moe_layers) {
        counts.push_back(moe.experts);
        loads.resize(loads.size() + moe.experts);
      }
      if (link.rank() == 0 && !trace_.empty()) traced_routers = count_uses(counts, loads);
    });
    if (const auto [rank, call] = link.first_to_differ(measure ? "memory_needed" : "load"); rank != 0)
      fail<InputError>("rank 0 calls ", call == "load" ? "memory_needed" : "load", " while rank ", rank, " calls ",
                       call);
    if (const std::size_t rank = link.first_to_differ(digest).first; rank != 0)
      fail<MismatchError>("rank ", rank, " has another checkpoint than rank 0, or loads it in another format");
    link.broadcast(std::as_writable_bytes(std::span(loads)));

    std::size_t bytes = 0;
    link.together([&] {
      const std::vector<Fill> fills =
          share(*exchange, weights->model, weights->fills, deal_experts(loads, counts, link.size()));
      for (const Fill& fill : fills) bytes += fill.bytes();
      if (measure) return;
      weights->load(fills, options);
      const Inventory model = target.chosen.inventory();
      if (!traced_routers.empty() && traced_routers != routers_digest(gates_of(model))) refuse_trace();
      install(exchange, model);
    });
    if (!measure) exchange->open();
    return bytes;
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
    for (const MoeLayer& moe : model.moe_layers) {
      exchange.layers.push_back({nullptr, {owners.data(), owners.data() + moe.experts}, moe.top_k});
      for (std::size_t expert = 0; expert < moe.experts; ++expert) {
        const std::span<const Parameter> own = model.parameters_of(moe, expert);
        std::fill_n(owner_of.begin() + (own.data() - model.parameters.data()), own.size(), owners[expert]);
      }
      owners = owners.subspan(moe.experts);
    }
    for (const Fill& fill : fills) {
      if (!fill.target->is_expert_matrix()) continue;
      fill.target->matrix->format = fill.format;  // of those that it lacks too
      fill.target->matrix->finder = find_kernels<true>;
    }
    std::erase_if(fills, [&](const Fill& fill) {
      return owner_of[static_cast<std::size_t>(fill.target - model.parameters.data())] != exchange.link.rank();
    });
    for (const Fill& fill : fills) exchange.own_bytes += fill.target->is_expert_matrix() ? fill.bytes() : 0;
    return fills;
  }

  static void install(const std::shared_ptr<Exchange>& exchange, const Inventory& model) {
    for (std::size_t layer = 0; const MoeLayer& moe : model.moe_layers) {
      Inventory ignored;
      exchange->layers[layer].own = moe.copy_experts(moe.list, ignored);
      if (!exchange->layers[layer].own)
        fail<UnsupportedError>("the experts of ", moe.name, " cannot be copied, and so not be spread");
      *moe.bank = std::make_shared<const SpreadBank>(exchange, layer++);
    }
    for (const Parameter& parameter : model.parameters) {
      if (parameter.matrix != nullptr && (parameter.of_expert || exchange->link.rank() != 0))
        parameter.matrix->offloaded = true;
    }
  }

  MPI_Comm ranks_;
  std::filesystem::path trace_;
};

}  // namespace gatefold::detail
