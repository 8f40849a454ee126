// Packs a folder or a GGUF file once, a matrix at a time, and finds that pack again.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <system_error>

#include "../checkpoint/checkpoint.hpp"
#include "../checkpoint/packed/save_packed.hpp"
#include "../io/checksum.hpp"
#include "options.hpp"
#include "pack_folder.hpp"

namespace gatefold::detail {

/// A pack is named by three digests: of what was asked for, of the contents of the checkpoint's weights, and of those
/// files' stamps. While the stamps hold, the contents are not read. So a checkpoint that was only touched, copied or
/// linked costs one reading, and no packing.
class PackCache {
 public:
  /// All arguments must outlive it.
  [[gnu::cold]] PackCache(const StreamOptions& stream, const Checkpoint& checkpoint, const Inventory& inventory,
                          std::span<const Fill> fills, const LoadOptions& options)
      : options_(options),
        limit_(stream.cache_limit),
        folder_(stream.cache_folder),
        executor_(choose_executor(options.executor, options.threads)),
        image_(inventory, info_to_store(checkpoint), {}, fills, executor_.get()) {
    Checksum request;
    request.add(image_.header().dump(-1, ' ', false, Json::error_handler_t::replace));
    for (const TensorName& name : options.names) {
      request.add(concat(name.parameter, " ", name.tensor, " ", name.first_row, " ", name.first_layer, "\n"));
    }
    prefix_ = concat(checkpoint.info().family, "-", request.text(), "-");
    for (const auto& [name, tensor] : checkpoint.tensors()) sources_.insert(tensor.file);
    for (const std::filesystem::path& source : sources_) source_bytes_ += static_cast<std::size_t>(size_of(source));
    for (const Fill& fill : fills) pack_bytes_ += fill.bytes();
  }

  /// Calls `open` with the pack. If that throws `DamagedFile` for an old pack, it packs anew and calls it again.
  /// Throws `FileError`, `InputError` for a weight that its format cannot hold, or `Cancelled`.
  [[gnu::cold]] void use(FunctionRef<void(const PackedFile&)> open) {
    const std::string stamps = stamps_digest();
    for (const PackFolder::Pack& pack : folder_.packs()) {
      if (pack.name.starts_with(prefix_) && pack.name.ends_with(stamps + ".packed") && reuse(pack.path, open)) return;
    }
    const std::string same_contents = concat(prefix_, contents_digest(), "-");
    const std::filesystem::path path = folder_.path() / concat(same_contents, stamps, ".packed");
    for (const PackFolder::Pack& pack : folder_.packs()) {
      if (!pack.name.starts_with(same_contents)) continue;
      if (reuse(PackFolder::give_name(pack, path, source()), open)) return report(2 * source_bytes_);
    }
    write(path);
    if (stamps_digest() != stamps) {
      discard(path);
      fail<FileError>(shown(*sources_.begin()), ": its checkpoint was changed while it was packed; load it again");
    }
    open(PackedFile(path));
  }

 private:
  /// The model gets its `ModelInfo` from the checkpoint, so the pack can do without one that it must not copy.
  static ModelInfo info_to_store(const Checkpoint& checkpoint) {
    ModelInfo info = checkpoint.info();
    return info.outside_links.empty() ? info : ModelInfo();
  }

  static void discard(const std::filesystem::path& path) {
    std::error_code ignored;
    std::filesystem::remove(path, ignored);
  }

  static bool reuse(const std::filesystem::path& path, FunctionRef<void(const PackedFile&)> open) {
    PackFolder::note_use(path);
    std::unique_ptr<PackedFile> file;
    try {
      file = std::make_unique<PackedFile>(path);
      open(*file);
      return true;
    } catch (const DamagedFile&) {
      discard(path);
    } catch (const Error&) {
      if (file && is_present(path)) throw;
      discard(path);  // it is gone, or its first bytes are damaged
    }
    return false;
  }

  /// It has a sample of each file too, for file systems that keep no time of change.
  [[nodiscard]] std::string stamps_digest() const {
    constexpr std::uint64_t samples = 64;
    Checksum digest;
    for (const std::filesystem::path& source : sources_) {
      reporting(source, [&] {
        const SystemFile file(source);
        const SystemFile::Stamp stamp = file.stamp();
        digest.add(concat(stamp.identity, " ", stamp.size, " ", stamp.modified, " ", stamp.changed, "\n"));
        for (std::uint64_t at = 0; at < samples; ++at)
          digest.add(file, static_cast<std::uint64_t>(stamp.size) / samples * at, 4096);
      });
    }
    return digest.text();
  }

  [[nodiscard]] std::string contents_digest() const {
    Checksum digest;
    std::size_t done = 0;
    for (const std::filesystem::path& source : sources_) {
      reporting(source, [&] {
        digest.add(SystemFile(source), 0, UINT64_MAX, [&](std::size_t bytes) {
          throw_if_stopped(options_.stop, "loading");
          report(std::min(done += bytes, source_bytes_));
        });
      });
    }
    return digest.text();
  }

  [[nodiscard]] std::string source() const { return shown(real_path(*sources_.begin())); }

  /// The checkpoint may be private, so only the user can read its pack.
  void write(const std::filesystem::path& path) {
    folder_.make_room(prefix_, source(), pack_bytes_, limit_);
    image_.header()[PackFolder::source_key] = source();
    const auto on_written = [&](std::size_t done, std::size_t total) {
      const double left = static_cast<double>(total - done) / static_cast<double>(total);
      report(2 * source_bytes_ - static_cast<std::size_t>(left * static_cast<double>(source_bytes_)));
    };
    image_.write(path, on_written, options_.stop, AtomicFile::IfExists::keep, {.owner_only = true});
  }

  /// Each byte of the checkpoint is read twice: for its digest, and to pack it.
  void report(std::size_t done) const {
    if (options_.progress) options_.progress(done, 2 * source_bytes_);
  }

  const LoadOptions& options_;
  std::uint64_t limit_;
  PackFolder folder_;
  std::shared_ptr<Executor> executor_;
  PackedImage image_;
  std::string prefix_;
  std::set<std::filesystem::path> sources_;
  std::size_t source_bytes_ = 0;
  std::uint64_t pack_bytes_ = 0;
};

}  // namespace gatefold::detail
