// The folder into which streamed checkpoints are packed, and what is removed from it.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "../core/environment.hpp"
#include "../io/packed_file.hpp"

namespace gatefold::detail {

/// The folder that cmake/download-model.cmake uses too.
inline std::filesystem::path users_cache() {
  if (auto own = environment_path("GATEFOLD_CACHE"); !own.empty()) return own;
#ifdef _WIN32
  if (const auto local = environment_path("LOCALAPPDATA"); local.is_absolute()) return local / "gatefold";
#endif
  if (const auto caches = environment_path("XDG_CACHE_HOME"); caches.is_absolute()) return caches / "gatefold";
  const std::filesystem::path home = environment_path("HOME");
  if (!home.is_absolute()) fail<FileError>("there is no home folder to pack the model into; set GATEFOLD_CACHE");
#ifdef __APPLE__
  return home / "Library/Caches/gatefold";
#else
  return home / ".cache/gatefold";
#endif
}

/// Other processes may use the folder at the same time, and it may hold files that are not ours.
class PackFolder {
 public:
  /// The key of a pack's header that names a file of the checkpoint that it was made from.
  static constexpr const char* source_key = "source";

  struct Pack {
    std::filesystem::path path;
    std::string name;
    std::filesystem::file_time_type last_use;
    std::uint64_t bytes;  ///< its share, if the file has several names
  };

  /// Lists the packs, and removes the unfinished files of processes that were killed.
  [[gnu::cold]] explicit PackFolder(const std::filesystem::path& folder)
      : path_(folder.empty() ? users_cache() / "packed" : folder) {
    std::error_code error;
    const auto just_now = std::filesystem::file_time_type::clock::now() - std::chrono::minutes(1);
    for (const auto& entry : std::filesystem::directory_iterator(path_, error)) {
      if (!entry.is_regular_file(error)) continue;
      const Pack file{entry.path(), shown(entry.path().filename()), entry.last_write_time(error),
                      entry.file_size(error) / std::max<std::uintmax_t>(entry.hard_link_count(error), 1)};
      if (error) continue;
      if (is_pack_name(file.name)) packs_.push_back(file);
      // A writer marks its file after making it, and before it writes.
      const bool begun = file.bytes > 0 || file.last_use < just_now;
      if (file.name.starts_with(AtomicFile::part_prefix) && file.name.ends_with(".part") && begun)
        remove_if_unused(file);
    }
    std::ranges::sort(packs_, {}, &Pack::last_use);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  /// As they were at first, the one that was used longest ago in front.
  [[nodiscard]] const std::vector<Pack>& packs() const { return packs_; }

  /// A process that streams the pack has noted its use already, and would take a new date for a change.
  static void note_use(const std::filesystem::path& pack) {
    std::error_code ignored;
    if (is_unused(pack)) last_write_time(pack, std::filesystem::file_time_type::clock::now(), ignored);
  }

  /// Lets a pack be found under the name of another checkpoint with the same contents, and returns the path to open.
  /// The old name stays, unless it stood for an earlier state of the same `source`.
  static std::filesystem::path give_name(const Pack& pack, const std::filesystem::path& name,
                                         const std::string& source) {
    constexpr std::uintmax_t most_names = 16;
    std::error_code ignored;
    if (source_of(pack) == source && hard_link_count(pack.path, ignored) == 1) {
      std::filesystem::rename(pack.path, name, ignored);
    } else if (hard_link_count(pack.path, ignored) < most_names) {
      create_hard_link(pack.path, name, ignored);
    }
    return is_present(name) ? name : pack.path;
  }

  /// Prepares for a new pack of about `bytes`. It removes the packs of checkpoints that are gone, those whose names
  /// have the same `prefix` and that came from the same `source`, and then the oldest until all fit into `limit`.
  [[gnu::cold]] void make_room(const std::string& prefix, const std::string& source, std::uint64_t bytes,
                               std::uint64_t limit) const {
    reporting(path_, [&] { create_directories(path_); });
    std::vector<const Pack*> kept;
    for (const Pack& pack : packs_) {
      const std::string its_source = source_of(pack);
      const bool stale = (pack.name.starts_with(prefix) && its_source == source) ||
                         !is_present(std::u8string(its_source.begin(), its_source.end()));
      if (stale && remove_if_unused(pack)) continue;
      kept.push_back(&pack);
      bytes += pack.bytes;
    }
    for (const Pack* pack : kept) {
      if (bytes > limit && remove_if_unused(*pack)) bytes -= pack->bytes;
    }
  }

 private:
  /// Ours end in two or more digests, as in "llama-0a1b2c3d4e5f6789-fedcba9876543210.packed".
  static bool is_pack_name(std::string_view name) {
    constexpr std::string_view ending = ".packed";
    if (!name.ends_with(ending)) return false;
    name.remove_suffix(ending.size());
    for (int digest = 0; digest < 2; ++digest) {
      const std::size_t dash = name.find_last_not_of("0123456789abcdef");
      if (dash == std::string_view::npos || name[dash] != '-' || name.size() - dash < 16) return false;
      name = name.substr(0, dash);
    }
    return true;
  }

  /// Empty if the pack does not say, or cannot be read.
  static std::string source_of(const Pack& pack) {
    try {
      return PackedFile(pack.path).field(source_key, Json::value_t::string).get<std::string>();
    } catch (const Error&) {
      return "";
    }
  }

  static bool is_unused(const std::filesystem::path& path) {
    try {
      return !SystemFile(path, SystemFile::Mode::write).is_marked_by_another();  // NFS locks no file that is only read
    } catch (const std::system_error&) {
      return false;
    }
  }

  static bool remove_if_unused(const Pack& file) {
    std::error_code ignored;
    return is_unused(file.path) && std::filesystem::remove(file.path, ignored);
  }

  std::filesystem::path path_;
  std::vector<Pack> packs_;
};

}  // namespace gatefold::detail
