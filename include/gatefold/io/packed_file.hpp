// Reads and writes the container of a packed model: "GATEFOLD", the version and the header's length as 64-bit numbers,
// a JSON header, a list of checksums, and then the data, from the next multiple of 4,096. The header describes byte
// ranges (extents) of the data, each with the index of its checksum. The first checksum covers all bytes before it.
// Version 1 has no checksums.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "../core/memory.hpp"
#include "../core/system_file.hpp"
#include "atomic_file.hpp"
#include "checksum.hpp"
#include "file_kind.hpp"
#include "json.hpp"

namespace gatefold::detail {

/// An open one. Every member throws `FileError`.
class PackedFile {
 public:
  static constexpr std::uint64_t version = 2;
  static constexpr std::size_t page = 4096;

  struct Start {
    char magic[8];
    std::uint64_t version;
    std::uint64_t header_bytes;
  };

  /// Maps it.
  explicit PackedFile(const std::filesystem::path& path)
      : path_(path), subject_(std::make_shared<const std::string>(shown(path))) {
    open_file(path);  // for its refusals
    reporting(path, [&] {
      file_ = std::make_shared<const SystemFile>(path);
      stamp_ = file_->stamp();
      size_ = static_cast<std::size_t>(file_size(path));
      if (size_ > 0) memory_ = file_->map(size_);
    });
    read_header();
  }

  /// Refers to the bytes if they start on a cache line, and otherwise copies them.
  explicit PackedFile(std::span<const std::byte> bytes)
      : subject_(std::make_shared<const std::string>("the packed model in memory")),
        memory_(std::shared_ptr<void>(), bytes.data()),
        size_(bytes.size()) {
    read_header();
    if (reinterpret_cast<std::uintptr_t>(bytes.data()) % cache_line == 0) return;
    const auto copy = std::make_shared<const Buffer>(size_);
    std::memcpy(copy->data(), bytes.data(), size_);
    memory_ = {copy, copy->data()};
  }

  [[nodiscard]] const std::string& subject() const { return *subject_; }

  /// A member of the header, which must have that type.
  [[nodiscard]] const Json& field(const Json& object, std::string_view key, Json::value_t type) const {
    const auto found = object.find(key);
    if (found == object.end() || found->type() != type) refuse("its header has no valid ", excerpt(key));
    return *found;
  }

  [[nodiscard]] const Json& field(std::string_view key, Json::value_t type) const { return field(header_, key, type); }

  [[nodiscard]] std::uint64_t number(const Json& object, std::string_view key) const {
    return field(object, key, Json::value_t::number_unsigned).get<std::uint64_t>();
  }

  /// The `size` bytes that an entry of the header describes. They keep the mapping alive.
  [[nodiscard]] std::shared_ptr<const std::byte> extent(const Json& entry, std::uint64_t size) const {
    const std::uint64_t offset = number(entry, "offset");
    if (offset % cache_line != 0 || number(entry, "bytes") != size || offset > size_ - data_start_ ||
        size > size_ - data_start_ - offset) {
      refuse("its header has an extent that does not fit: ", excerpt(entry.dump()));
    }
    return {memory_, memory_.get() + data_start_ + offset};
  }

  /// Where in the file a byte of an extent lies.
  [[nodiscard]] std::uint64_t offset_of(const std::byte* mapped) const {
    return static_cast<std::uint64_t>(mapped - memory_.get());
  }

  /// Copies bytes of an extent without touching the mapping, whose pages would then count as the program's.
  void copy(const std::byte* mapped, std::span<std::byte> out) const {
    if (!file_) return static_cast<void>(std::copy_n(mapped, out.size(), out.data()));
    std::size_t found = 0;
    reporting(path_, [&] { found = file_->read(offset_of(mapped), out); });
    if (found != out.size()) refuse("was cut short while it was read");
  }

  [[nodiscard]] bool has_checksums() const { return checksums_ != 0; }

  /// Throws `DamagedFile` unless an extent, wherever it was read to, has the checksum that it was written with.
  using Verifier = std::function<void(const std::byte* bytes)>;

  /// It outlives this object. It is empty for a file without checksums.
  [[nodiscard]] Verifier verifier(const Json& entry) const {
    if (!has_checksums()) return {};
    return [stored = stored_extent(entry)](const std::byte* bytes) {
      stored.compare(checksum_of({bytes, static_cast<std::size_t>(stored.size)}));
    };
  }

  /// Throws `DamagedFile` unless the extent has that checksum. Unless it is to stay `mapped`, it is read as by `copy`.
  void verify(const Json& entry, bool mapped) const {
    if (!has_checksums()) return;
    const StoredExtent stored = stored_extent(entry);
    const std::byte* bytes = extent(entry, stored.size).get();
    if (mapped || !file_) return stored.compare(checksum_of({bytes, static_cast<std::size_t>(stored.size)}));
    Checksum found;
    reporting(path_, [&] { found.add(*file_, stored.offset, stored.size); });
    stored.compare(found.value());
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  /// From when it was opened.
  [[nodiscard]] const SystemFile::Stamp& stamp() const { return stamp_; }

  /// The extent of that name, as text.
  [[nodiscard]] std::string_view text(std::string_view key) const {
    const Json& entry = field(key, Json::value_t::object);
    const std::uint64_t size = number(entry, "bytes");
    verify(entry, true);
    return {reinterpret_cast<const char*>(extent(entry, size).get()), static_cast<std::size_t>(size)};
  }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail<DamagedFile>(*subject_, ": ", parts...);
  }

 private:
  struct StoredExtent {
    std::shared_ptr<const std::string> subject;
    std::uint64_t offset;  // in the file
    std::uint64_t size;
    std::uint64_t checksum;

    void compare(std::uint64_t found) const {
      if (found == checksum) return;
      fail<DamagedFile>(*subject, ": is damaged: the ", size, " bytes at ", offset, " differ from their checksum");
    }
  };

  [[nodiscard]] StoredExtent stored_extent(const Json& entry) const {
    const std::uint64_t index = number(entry, "checksum");
    if (index >= checksums_) refuse("its header names a checksum that it lacks");
    return {subject_, data_start_ + number(entry, "offset"), number(entry, "bytes"), checksum_at(index)};
  }

  [[nodiscard]] std::uint64_t checksum_at(std::uint64_t index) const {
    std::uint64_t checksum = 0;
    std::memcpy(&checksum, memory_.get() + header_end_ + index * sizeof checksum, sizeof checksum);
    return checksum;
  }

  void read_header() {
    Start start{};
    if (size_ < sizeof start) refuse("is cut short at ", size_, " bytes");
    std::memcpy(&start, memory_.get(), sizeof start);
    const std::string_view magic(start.magic, sizeof start.magic);
    if (magic.starts_with(gguf_magic)) refuse("is GGUF, which loads only from a path; save_packed converts it");
    if (magic != packed_magic) refuse("is not what save_packed writes");
    if (start.version == 0 || start.version > version) {
      fail<UnsupportedError>(subject(), ": has the format version ", start.version,
                             "; this gatefold reads up to version ", version);
    }
    if (start.header_bytes > max_header_bytes) refuse("has a header beyond the limit of ", max_header_bytes, " bytes");
    const auto length = static_cast<std::size_t>(start.header_bytes);
    header_end_ = sizeof start + length;
    const auto place_data = [&](std::uint64_t checksums) {
      checksums_ = static_cast<std::size_t>(std::min<std::uint64_t>(checksums, size_));
      data_start_ = round_up(header_end_ + checksums_ * sizeof(std::uint64_t), page);
      if (data_start_ > size_) refuse("is cut short at ", size_, " bytes, within its header");
    };
    place_data(start.version > 1 ? 1 : 0);
    if (has_checksums() && checksum_of({memory_.get(), header_end_}) != checksum_at(0))
      refuse("is damaged: its header differs from its checksum");
    header_ = parse_json_object({reinterpret_cast<const char*>(memory_.get()) + sizeof start, length},
                                subject() + ": its header");
    if (has_checksums()) place_data(std::max<std::uint64_t>(number(header_, "checksums"), 1));
    const std::uint64_t data_bytes = number(header_, "bytes");
    if (data_bytes > size_ - data_start_)
      refuse("is cut short at ", size_, " bytes; expected ", data_start_ + data_bytes);
  }

  std::filesystem::path path_;
  std::shared_ptr<const std::string> subject_;
  std::shared_ptr<const SystemFile> file_;
  SystemFile::Stamp stamp_{};
  std::shared_ptr<const std::byte> memory_;
  std::size_t size_ = 0;
  std::size_t header_end_ = 0;
  std::size_t checksums_ = 0;
  std::size_t data_start_ = 0;
  Json header_;
};

/// Collects extents, and then writes them after the header that names them.
class PackedWriter {
 public:
  /// The next extent starts a page.
  void end_page() { end_ = round_up(end_, PackedFile::page); }

  /// Gives an extent's bytes when their turn has come. They are let go before the next are asked for.
  using Source = std::function<std::shared_ptr<const void>()>;

  /// Returns the entry for the header.
  Json add(std::size_t size, Source source) {
    extents_.push_back({end_, size, std::move(source)});
    Json entry = Json::object();
    entry["offset"] = end_;
    entry["bytes"] = size;
    entry["checksum"] = extents_.size();
    end_ += round_up(size, cache_line);
    return entry;
  }

  /// The same for bytes that stay until `write`.
  Json add(std::span<const std::byte> bytes) {
    return add(bytes.size(), [bytes] { return std::shared_ptr<const void>(std::shared_ptr<void>(), bytes.data()); });
  }

  /// Calls `report(done, total)`, in bytes, as it goes. The file appears whole or not at all.
  void write(const std::filesystem::path& path, Json header, FunctionRef<void(std::size_t, std::size_t)> report,
             AtomicFile::IfExists if_exists, const NewFileAccess& access) {
    end_page();
    header["bytes"] = end_;
    header["checksums"] = 1 + extents_.size();
    std::string text = header.dump(-1, ' ', false, Json::error_handler_t::replace);
    check_json_limits(text, shown(path) + ": its header");
    PackedFile::Start start{{}, PackedFile::version, text.size()};
    packed_magic.copy(start.magic, sizeof start.magic);
    text.insert(0, reinterpret_cast<const char*>(&start), sizeof start);
    std::vector<std::uint64_t> checksums{checksum_of(std::as_bytes(std::span(text)))};

    AtomicFile file(path, access);
    const std::size_t data_start =
        round_up(text.size() + (1 + extents_.size()) * sizeof(std::uint64_t), PackedFile::page);
    file.write(text + std::string(data_start - text.size(), '\0'));
    std::size_t done = 0;
    for (const auto& [offset, size, source] : extents_) {
      report(done, end_);
      file.write(std::string(offset - done, '\0'));
      const std::shared_ptr<const void> held = source();
      const std::span bytes(static_cast<const std::byte*>(held.get()), size);
      checksums.push_back(checksum_of(bytes));
      file.write(bytes);
      done = offset + size;
    }
    file.write(std::string(end_ - done, '\0'));
    file.seek(text.size());
    file.write(std::as_bytes(std::span(checksums)));
    report(end_, end_);
    file.commit(if_exists);
  }

 private:
  struct Extent {
    std::size_t offset;
    std::size_t size;
    Source source;
  };

  std::vector<Extent> extents_;
  std::size_t end_ = 0;
};

}  // namespace gatefold::detail
