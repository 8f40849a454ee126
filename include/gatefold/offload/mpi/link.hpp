// The messages between the ranks of one model.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstddef>
#include <cstdlib>
#include <exception>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../../core/error.hpp"
#include "../../core/function_ref.hpp"

namespace gatefold {

/// Another rank has failed, or MPI has. The message names the rank and its cause.
class RankError : public Error {
 public:
  using Error::Error;
};

namespace detail {

inline void check_mpi(int code) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  fail<RankError>("MPI: ", std::string_view(text.data(), static_cast<std::size_t>(length)));
}

inline int mpi_count(std::size_t size) {
  if (size > INT_MAX) fail<InputError>("a message of ", size, " bytes is beyond MPI's limit; use a smaller chunk");
  return static_cast<int>(size);
}

/// A communicator of its own, so that no message meets the program's. It starts MPI unless the program has.
class Link {
 public:
  enum Tag : int { work, results, failure, end };

  struct ReceivedMessage {
    std::size_t rank;
    Tag tag;
  };

  /// Collective.
  explicit Link(MPI_Comm ranks) {
    start_mpi();
    check_thread();
    if (ranks == MPI_COMM_NULL) fail<InputError>("the communicator is MPI_COMM_NULL: this rank is no part of it");
    check_mpi(MPI_Comm_dup(ranks, &comm_));
    check_mpi(MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN));
    check_mpi(MPI_Comm_rank(comm_, &rank_));
    check_mpi(MPI_Comm_size(comm_, &size_));
    // MPI_Finalize deletes the attributes of MPI_COMM_SELF first, while messages can still be sent.
    const auto on_delete = [](MPI_Comm, int, void* link, void*) { return static_cast<Link*>(link)->close(); };
    check_mpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key_, nullptr));
    check_mpi(MPI_Comm_set_attr(MPI_COMM_SELF, key_, this));
  }

  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  ~Link() {
    if (comm_ == MPI_COMM_NULL) return;
    MPI_Comm_delete_attr(MPI_COMM_SELF, key_);
    MPI_Comm_free_keyval(&key_);
  }

  /// Runs once, when the link is destroyed or MPI is finalised, whichever comes first.
  std::function<void()> on_close;

  [[nodiscard]] std::size_t rank() const { return static_cast<std::size_t>(rank_); }
  [[nodiscard]] std::size_t size() const { return static_cast<std::size_t>(size_); }

  /// Throws `RankError` unless this thread may send now.
  void check_usable() const {
    if (comm_ == MPI_COMM_NULL) fail<RankError>("MPI was finalised while the model was in use");
    check_thread();
  }

  /// Collective: every rank's text.
  [[nodiscard]] std::vector<std::string> gather(std::string text) const {
    constexpr int room = 2048;
    text.resize(room);
    text.back() = '\0';
    std::string all(size() * room, '\0');
    check_mpi(MPI_Allgather(text.data(), room, MPI_CHAR, all.data(), room, MPI_CHAR, comm_));
    std::vector<std::string> texts;
    for (std::size_t at = 0; at < all.size(); at += room) texts.emplace_back(&all[at]);
    return texts;
  }

  /// Collective: the first rank whose text differs from rank 0's, and that text; or rank 0 and its own.
  [[nodiscard]] std::pair<std::size_t, std::string> first_to_differ(const std::string& text) const {
    const std::vector<std::string> texts = gather(text);
    const auto other = std::ranges::find_if(texts, [&](const std::string& one) { return one != texts[0]; });
    if (other == texts.end()) return {0, texts[0]};
    return {static_cast<std::size_t>(other - texts.begin()), *other};
  }

  /// Collective. If `step` throws on any rank, that rank throws it on, and the others throw `RankError`.
  void together(FunctionRef<void()> step) const {
    try {
      step();
    } catch (...) {
      static_cast<void>(gather(cause()));
      throw;
    }
    for (std::size_t other = 0; const std::string& text : gather("")) {
      if (!text.empty()) fail<RankError>("rank ", other, ": ", text);
      ++other;
    }
  }

  /// Collective: from rank 0.
  void broadcast(std::span<std::byte> bytes) const {
    check_mpi(MPI_Bcast(bytes.data(), mpi_count(bytes.size()), MPI_BYTE, 0, comm_));
  }

  void send(std::size_t to, Tag tag, std::span<const std::byte> bytes) const {
    check_mpi(MPI_Send(bytes.data(), mpi_count(bytes.size()), MPI_BYTE, static_cast<int>(to), tag, comm_));
  }

  /// Sends to all ranks at once, but for those whose message is empty. It returns when they are on their way, since
  /// MPI moves a long message only while it is being called.
  void scatter(Tag tag, std::span<const std::vector<std::byte>> messages) {
    requests_.assign(messages.size(), MPI_REQUEST_NULL);
    for (std::size_t to = 0; to < messages.size(); ++to) {
      if (messages[to].empty()) continue;
      check_mpi(MPI_Isend(messages[to].data(), mpi_count(messages[to].size()), MPI_BYTE, static_cast<int>(to), tag,
                          comm_, &requests_[to]));
    }
    check_mpi(MPI_Waitall(mpi_count(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE));
  }

  /// The next message from any rank.
  ReceivedMessage receive(std::vector<std::byte>& bytes) const {
    MPI_Status status{};
    int count = 0;
    check_mpi(MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm_, &status));
    check_mpi(MPI_Get_count(&status, MPI_BYTE, &count));
    bytes.resize(static_cast<std::size_t>(count));
    check_mpi(MPI_Recv(bytes.data(), count, MPI_BYTE, status.MPI_SOURCE, status.MPI_TAG, comm_, MPI_STATUS_IGNORE));
    return {static_cast<std::size_t>(status.MPI_SOURCE), static_cast<Tag>(status.MPI_TAG)};
  }

  /// Of the exception that is being handled. It is never empty.
  static std::string cause() {
    try {
      throw;
    } catch (const std::exception& error) {
      return *error.what() != '\0' ? error.what() : "an exception without a message";
    } catch (...) {
      return "an exception that is no std::exception";
    }
  }

 private:
  static void check_thread() {
    int level = 0;
    int is_main = 0;
    check_mpi(MPI_Query_thread(&level));
    check_mpi(MPI_Is_thread_main(&is_main));
    if (level < MPI_THREAD_SERIALIZED && is_main == 0) {
      fail<RankError>("only the thread that started MPI may use the model, unless it asked for MPI_THREAD_SERIALIZED");
    }
  }

  static void start_mpi() {
    int done = 0;
    MPI_Finalized(&done);
    if (done != 0) fail<RankError>("MPI has been finalised");
    MPI_Initialized(&done);
    if (done != 0) return;
    check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &done));
    std::atexit([] {
      int finalized = 0;
      MPI_Finalized(&finalized);
      if (finalized == 0) MPI_Finalize();
    });
  }

  int close() noexcept {
    try {
      if (on_close) on_close();
    } catch (...) {
      MPI_Abort(comm_, 1);  // the other ranks could wait for ever
    }
    return MPI_Comm_free(&comm_);
  }

  MPI_Comm comm_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 0;
  int key_ = 0;
  std::vector<MPI_Request> requests_;
};

}  // namespace detail
}  // namespace gatefold
