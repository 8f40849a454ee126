// The bank whose experts lie on several ranks: rank 0 runs the model and asks, and the others answer.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "../../runtime/runner.hpp"
#include "link.hpp"
#include "request.hpp"

namespace gatefold {

/// What rank 0 has exchanged with the others since the model was loaded.
struct RankTraffic {
  std::uint64_t exchanges = 0;       ///< round trips, each with all the ranks that a layer needed at once
  std::uint64_t messages = 0;        ///< sent; as many came back
  std::uint64_t sent_bytes = 0;      ///< rows, each once for a rank
  std::uint64_t received_bytes = 0;  ///< a result for each use of an expert
};

namespace detail {

/// What the MoE layers of one model share on one rank.
class Exchange {
 public:
  struct Layer {
    std::shared_ptr<const ExpertBank> own;  ///< it has weights for this rank's experts alone
    std::vector<std::size_t> owners;
    std::size_t top_k;
  };

  explicit Exchange(MPI_Comm ranks) : link(ranks) {}
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() = default;

  std::vector<Layer> layers;
  std::size_t own_bytes = 0;

  /// Once every rank has loaded. From then on the others wait for rank 0, which must tell them when to end.
  void open() {
    messages_.resize(link.size());
    link.on_close = [this, unwinding = std::uncaught_exceptions()] {
      if (link.rank() == 0)
        return end(std::uncaught_exceptions() > unwinding ? "rank 0: an exception ended its model" : "");
      refuse(without_cause);
    };
  }

  void plan(Plan& plan, std::size_t layer) const {
    if (link.rank() != 0 && !serving_)
      fail<InputError>("only rank 0 runs sessions; rank ", link.rank(), " calls serve");
    if (layer == 0) state_of(plan).bank_bytes += own_bytes;
    plan.take<ExpertGroup>(layers[layer].owners.size());
    plan.take<std::uint32_t>(plan.rows());
  }

  /// Results come back unweighted, and are added up as in one process.
  void run(std::size_t layer, View<const float, dynamic, dynamic> in, std::span<const ExpertGroup> groups,
           View<float, dynamic, dynamic> out, Pass pass) {
    const std::scoped_lock lock(mutex_);
    if (ended_) fail<RankError>(cause_);
    link.check_usable();
    state_of(pass).work.heartbeat = nullptr;  // a cancellation within an exchange would end all ranks
    const std::span<ExpertGroup> room = pass.take<ExpertGroup>(groups.size());
    const std::span<std::uint32_t> places = pass.take<std::uint32_t>(in.shape()[0]);
    const auto groups_of = [&](std::size_t rank) {
      const auto is_its = [&](const ExpertGroup& group) { return layers[layer].owners[group.expert] == rank; };
      return std::span(room.begin(), std::copy_if(groups.begin(), groups.end(), room.begin(), is_its));
    };
    const std::size_t row_bytes = out.shape()[1] * sizeof(float);
    std::size_t awaited = 0;
    for (std::size_t rank = 1; rank < link.size(); ++rank) {
      messages_[rank].clear();
      const std::span<const ExpertGroup> its = groups_of(rank);
      if (its.empty()) continue;
      Request::write(layer, in, its, out.shape()[1], pass, places, messages_[rank]);
      traffic_.sent_bytes += static_cast<std::uint64_t>(mpi_count(messages_[rank].size()));
      ++awaited;
    }
    inbox_.reserve(out.size() * sizeof(float));  // so that no answer is left unread for want of memory
    traffic_.exchanges += awaited > 0 ? 1 : 0;
    traffic_.messages += awaited;
    link.scatter(Link::work, messages_);

    std::exception_ptr own_failure;
    std::string failure;
    try {
      if (const std::span<const ExpertGroup> own = groups_of(0); !own.empty())
        layers[layer].own->run(in, own, out, pass);
    } catch (...) {
      own_failure = std::current_exception();
      failure = "rank 0: " + Link::cause();
    }
    for (; awaited > 0; --awaited) {
      const auto [rank, tag] = link.receive(inbox_);
      traffic_.received_bytes += inbox_.size();
      if (tag == Link::failure && failure.empty()) failure = concat("rank ", rank, ": ", text_of(inbox_));
      if (tag == Link::failure) continue;
      for (const std::byte* next = inbox_.data(); const ExpertGroup& group : groups_of(rank)) {
        const std::size_t bytes = group.rows.size() * row_bytes;
        std::memcpy(out.data() + group.first * out.shape()[1], std::exchange(next, next + bytes), bytes);
      }
    }
    if (failure.empty()) return;
    end(failure);
    if (own_failure) std::rethrow_exception(own_failure);
    fail<RankError>(failure);
  }

  void serve(const ModelRef& model, SessionOptions options) {
    if (link.rank() == 0) fail<InputError>("rank 0 runs the model, and only the others serve");
    const std::scoped_lock lock(mutex_);
    link.check_usable();
    serving_ = true;
    std::optional<PassRunner> runner;
    Request request;
    std::vector<float> results;
    while (!ended_ && link.receive(inbox_).tag == Link::work) {
      try {
        request.read(inbox_);
        const auto [layer, groups, uses, rows, input_width, output_width, model_layer, has_tokens] = request.head;
        // A session's scratch has room for the experts of as many rows as its chunk.
        const std::size_t wanted = std::max<std::size_t>(rows, divide_up(uses, layers[layer].top_k));
        if (!runner || runner->plan().needs.rows < wanted) {
          options.context = options.chunk = std::max(options.chunk, wanted);
          runner.emplace(model, options);
        }
        results.resize(static_cast<std::size_t>(mpi_count(std::size_t{uses} * output_width * sizeof(float))) /
                       sizeof(float));
        layers[layer].own->run({request.values, {rows, input_width}}, request.groups,
                               {results.data(), {uses, output_width}}, request.describe_rows(runner->pass_over({})));
      } catch (...) {
        send_text(0, Link::failure, Link::cause());
        continue;
      }
      link.send(0, Link::results, std::as_bytes(std::span(results)));
    }
    serving_ = false;
    if (!std::exchange(ended_, true)) cause_ = text_of(inbox_);
    if (!cause_.empty()) fail<RankError>(cause_);
  }

  /// On rank 0: ends the others' `serve`, with that error unless it is empty. On another: makes rank 0 fail with it.
  void stop(std::string_view cause) {
    const std::scoped_lock lock(mutex_);
    link.check_usable();
    if (link.rank() != 0) return refuse(cause.empty() ? without_cause : cause);
    end(cause.empty() ? "" : concat("rank 0: ", cause));
  }

  [[nodiscard]] RankTraffic traffic() const {
    const std::scoped_lock lock(mutex_);
    return traffic_;
  }

 private:
  static constexpr std::string_view without_cause = "it has ended without serving its experts";

  /// Answers every request with that failure, until rank 0 ends.
  void refuse(std::string_view cause) {
    while (!ended_ && link.receive(inbox_).tag != Link::end) send_text(0, Link::failure, cause);
    if (!std::exchange(ended_, true)) cause_ = text_of(inbox_);
  }

  static std::string_view text_of(std::span<const std::byte> bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }

  void send_text(std::size_t to, Link::Tag tag, std::string_view text) const {
    link.send(to, tag, std::as_bytes(std::span(text)));
  }

  void end(const std::string& cause) {
    if (std::exchange(ended_, true)) return;
    cause_ = cause.empty() ? "the other ranks have been stopped" : cause;
    for (std::size_t rank = 1; rank < link.size(); ++rank) send_text(rank, Link::end, cause);
  }

  mutable std::mutex mutex_;
  std::vector<std::vector<std::byte>> messages_;
  std::vector<std::byte> inbox_;
  RankTraffic traffic_;
  std::string cause_;
  bool ended_ = false;
  std::atomic<bool> serving_ = false;

 public:
  Link link;  // last, since its on_close uses the others
};

class SpreadBank final : public ExpertBank {
 public:
  SpreadBank(std::shared_ptr<Exchange> exchange, std::size_t layer) : exchange_(std::move(exchange)), layer_(layer) {}

  [[nodiscard]] const std::shared_ptr<Exchange>& exchange() const { return exchange_; }

  void plan(Plan& plan) const override { exchange_->plan(plan, layer_); }

  void run(View<const float, dynamic, dynamic> in, std::span<const ExpertGroup> groups,
           View<float, dynamic, dynamic> out, Pass pass) const override {
    exchange_->run(layer_, in, groups, out, pass);
  }

 private:
  std::shared_ptr<Exchange> exchange_;
  std::size_t layer_;
};

}  // namespace detail
}  // namespace gatefold
