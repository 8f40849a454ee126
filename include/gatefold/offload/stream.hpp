// Streams a model's experts from disk, within a budget of memory.
#pragma once

#include <filesystem>
#include <memory>

#include "../core/copied_on_move.hpp"
#include "../core/inline.hpp"
#include "../models/load.hpp"
#include "../runtime/session.hpp"
#include "options.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "stream_loader.hpp"
#endif

namespace gatefold {
namespace detail {

class Stream;

struct Streaming {
  static ExpertPlace place(const StreamOptions& options, const ReaderWrapper& wrap_reader = {});
  static std::shared_ptr<const Stream> find(const ModelRef& model);
  static StreamCounters counters(const Stream& stream);
  static const std::filesystem::path& file(const Stream& stream);
  static bool is_direct(const Stream& stream);
  static void save_timeline(const Stream& stream, const std::filesystem::path& path);
};

#ifndef GATEFOLD_COMPILED_IO
GATEFOLD_INLINE ExpertPlace Streaming::place(const StreamOptions& options, const ReaderWrapper& wrap_reader) {
  return {std::make_shared<const StreamLoader>(options, wrap_reader)};
}

GATEFOLD_INLINE std::shared_ptr<const Stream> Streaming::find(const ModelRef& model) {
  const Inventory inventory = model.inventory();
  for (const MoeLayer& moe : inventory.moe_layers) {
    if (const auto* bank = dynamic_cast<const StreamedBank*>(moe.bank->get())) return bank->stream();
  }
  fail<InputError>("the model's experts are not streamed: load it with LoadOptions::experts");
}

GATEFOLD_INLINE StreamCounters Streaming::counters(const Stream& stream) { return stream.cache().counters(); }

GATEFOLD_INLINE const std::filesystem::path& Streaming::file(const Stream& stream) { return stream.file().path(); }

GATEFOLD_INLINE bool Streaming::is_direct(const Stream& stream) { return stream.file().is_direct(); }

GATEFOLD_INLINE void Streaming::save_timeline(const Stream& stream, const std::filesystem::path& path) {
  stream.cache().timeline().save(path);
}
#endif

}  // namespace detail

/// For `LoadOptions::experts`: the experts stay on the disk, and are read as passes need them. Results are the same,
/// bit for bit. A folder or a GGUF file is first packed into a cache, once; `LoadOptions::progress` then counts
/// that work.
///
/// `load` throws `InputError` for a model without experts, or for too little memory, with the least that works. A pass
/// throws `FileError` if an expert cannot be read or is damaged.
inline ExpertPlace streamed(const StreamOptions& options) { return detail::Streaming::place(options); }

/// A look at the stream that all sessions and copies of a model share. Any thread may use it at any time.
class ExpertStream {
 public:
  /// Throws `InputError` unless the model's experts are streamed.
  template <Runnable Model>
  explicit ExpertStream(const Model& model) : stream_(detail::Streaming::find(detail::ref_to(model))) {}

  /// What it has done so far.
  [[nodiscard]] StreamCounters counters() const { return detail::Streaming::counters(*stream_); }

  /// The packed file that it reads.
  [[nodiscard]] const std::filesystem::path& file() const { return detail::Streaming::file(*stream_); }

  /// Whether it reads past the system's cache.
  [[nodiscard]] bool is_direct() const { return detail::Streaming::is_direct(*stream_); }

  /// Writes the latest reads, waits and runs as JSON that Perfetto opens. Throws `InputError` if
  /// `StreamOptions::timeline` was 0, or `FileError`.
  void save_timeline(const std::filesystem::path& path) const { detail::Streaming::save_timeline(*stream_, path); }

 private:
  detail::CopiedOnMove<std::shared_ptr<const detail::Stream>> stream_;
};

}  // namespace gatefold
