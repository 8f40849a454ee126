// Spreads a model's experts over the ranks of an MPI job.
#pragma once

#include <mpi.h>

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string_view>

#include "../../runtime/session.hpp"
#include "spread_loader.hpp"

namespace gatefold {

/// How experts are spread.
struct SpreadOptions {
  MPI_Comm ranks = MPI_COMM_WORLD;  ///< MPI is started, and finalised at exit, unless the program has started it

  /// A file of `record_trace`, which rank 0 reads. The ranks then get like loads, and not only like numbers of experts.
  std::filesystem::path trace{};
};

/// For `LoadOptions::experts`: each rank loads only its share of the experts, and rank 0 also all else. All ranks call
/// `load`, or `memory_needed`, at once. Rank 0 then runs sessions, and the others call `ExpertRanks::serve`. On one
/// SIMD path, results are those of one process, bit for bit.
///
/// If loading fails on one rank, the others throw `RankError`. If checkpoints differ, all throw `MismatchError`.
inline ExpertPlace spread(const SpreadOptions& options = {}) {
  return {std::make_shared<const detail::SpreadLoader>(options.ranks, options.trace)};
}

/// This process's part in a model whose experts are spread. The model must outlive it, and stay where it is.
class ExpertRanks {
 public:
  /// Throws `InputError` unless the model was loaded with `spread`.
  template <Runnable Model>
  explicit ExpertRanks(const Model& model) : model_(detail::ref_to(model)) {
    const detail::Inventory inventory = model_.inventory();
    for (const detail::MoeLayer& moe : inventory.moe_layers) {
      if (const auto* bank = dynamic_cast<const detail::SpreadBank*>(moe.bank->get()))
        exchange_ = bank->exchange().get();
    }
    if (exchange_ == nullptr) fail<InputError>("the model's experts are not spread: load it with LoadOptions::experts");
  }

  /// A temporary model would not outlive it.
  template <Runnable Model>
  explicit ExpertRanks(const Model&&) = delete;

  /// This process's.
  [[nodiscard]] std::size_t rank() const { return exchange_->link.rank(); }

  /// How many there are.
  [[nodiscard]] std::size_t size() const { return exchange_->link.size(); }

  /// The memory of this rank's experts.
  [[nodiscard]] std::size_t expert_bytes() const { return exchange_->own_bytes; }

  /// On every rank but 0: runs experts, with the threads and the SIMD path of `options`, until rank 0 calls `stop`,
  /// destroys its model or finalises MPI. If an expert fails on any rank, this and rank 0's pass throw its message.
  void serve(const SessionOptions& options = {}) const {
    exchange_->serve(
        model_,
        {.chunk = options.chunk, .threads = options.threads, .executor = options.executor, .simd = options.simd});
  }

  /// On rank 0: ends the others' `serve`. Unless `error` is empty, that throws it as a `RankError`.
  ///
  /// On another rank, in place of `serve`: waits until rank 0 needs it, whose pass then throws `error`, or has ended.
  void stop(std::string_view error = {}) const { exchange_->stop(error); }

  /// On rank 0: what has crossed the network.
  [[nodiscard]] RankTraffic traffic() const { return exchange_->traffic(); }

 private:
  detail::ModelRef model_;
  detail::Exchange* exchange_ = nullptr;
};

}  // namespace gatefold
