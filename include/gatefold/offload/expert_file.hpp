// Reads experts from a packed file, and notices if that may have changed.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <system_error>

#include "../core/system_file.hpp"
#include "../io/packed_file.hpp"

namespace gatefold::detail {

/// Threads may read it at once. Every member throws `FileError`.
class ExpertFile {
 public:
  ExpertFile(const PackedFile& packed, bool direct)
      : path_(packed.path()), has_checksums_(packed.has_checksums()), stamp_(packed.stamp()) {
    reporting(path_, [&] {
      direct_ = direct && open_direct();
      if (!direct_) file_ = std::make_unique<SystemFile>(path_);
    });
    file_->mark_used();
    check_stamp();
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] bool is_direct() const { return direct_; }

  /// Whether the file was touched since it was opened. What is read from then on must be compared with its checksum
  /// every time, and not only the first.
  [[nodiscard]] bool was_touched() const { return touched_; }

  /// Offset, address and size are multiples of `SystemFile::direct_unit`.
  void read(std::uint64_t offset, std::span<std::byte> out) const {
    std::size_t found = 0;
    try {
      reporting(path_, [&] { found = file_->read(offset, out); });
    } catch (const FileError&) {
      // A direct read that goes on after the end of a cut file is refused as unaligned.
      if (current_stamp().size >= stamp_.size) throw;
    }
    // A write changes the stamp before the bytes, so these are the file's own if the stamp still holds.
    check_stamp();
    if (found != out.size()) {
      fail<FileError>(shown(path_), ": is cut short: expected ", out.size(), " bytes at ", offset, ", found ", found);
    }
  }

 private:
  /// Some file systems refuse at opening, and others at reading.
  bool open_direct() {
    try {
      file_ = std::make_unique<SystemFile>(path_, SystemFile::Mode::direct);
      alignas(SystemFile::direct_unit) std::array<std::byte, SystemFile::direct_unit> page{};
      static_cast<void>(file_->read(0, page));
      return true;
    } catch (const std::system_error& error) {
      if (error.code() != std::errc::invalid_argument) throw;
      return false;
    }
  }

  [[nodiscard]] SystemFile::Stamp current_stamp() const {
    SystemFile::Stamp now{};
    reporting(path_, [&] { now = file_->stamp(); });
    return now;
  }

  void check_stamp() const {
    const SystemFile::Stamp now = current_stamp();
    if (now == stamp_) return;
    touched_ = true;
    if (has_checksums_) return;
    // Without checksums only a new or lost hard link is known to be harmless. The order of these reads and writes lets
    // two threads see the same one.
    const bool linked = now.links != links_;
    if (now.size != stamp_.size || now.modified != stamp_.modified || (!linked && now.changed != changed_))
      fail<FileError>(shown(path_), ": was cut, changed or renamed after the model was loaded; load it again");
    changed_ = now.changed;
    links_ = now.links;
  }

  std::filesystem::path path_;
  bool has_checksums_;
  SystemFile::Stamp stamp_;
  mutable std::atomic<std::int64_t> changed_ = stamp_.changed;
  mutable std::atomic<std::int64_t> links_ = stamp_.links;
  mutable std::atomic<bool> touched_ = false;
  std::unique_ptr<SystemFile> file_;
  bool direct_ = false;
};

}  // namespace gatefold::detail
