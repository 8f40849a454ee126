// Judges the links in a checkpoint's folder. A stranger's link can lead to any file of the user's, so saving must
// neither copy from one nor write through one unasked.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "../../io/atomic_file.hpp"
#include "folder_files.hpp"

namespace gatefold::detail {

/// The path with every link resolved, whether or not there is a file at the end.
[[gnu::cold]] inline std::filesystem::path real_path(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::filesystem::path real = weakly_canonical(absolute(end_of_links(path), ignored), ignored);
  return real.has_filename() ? real : real.parent_path();
}

[[gnu::cold]] inline bool lies_within(const std::filesystem::path& file, const std::filesystem::path& folder) {
  const std::filesystem::path real_file = real_path(file);
  const std::filesystem::path real_folder = real_path(folder);
  return std::mismatch(real_folder.begin(), real_folder.end(), real_file.begin(), real_file.end()).first ==
         real_folder.end();
}

/// Whether the file lies in the folder, or is what checkpoints are usually linked to: a blob of the Hugging Face cache,
/// or the file of the same name in another checkpoint.
[[gnu::cold]] inline bool belongs_to_a_checkpoint(const std::filesystem::path& folder,
                                                  const std::filesystem::path& name, int hops = 8) {
  const std::filesystem::path file = folder / name;
  if (lies_within(file, folder)) return true;
  for (auto above = real_path(folder); above.has_relative_path(); above = above.parent_path()) {
    if (!above.filename().u8string().starts_with(u8"models--")) continue;
    if (lies_within(file, real_path(above) / "blobs") && !is_symlink(above / "blobs")) return true;
    if (lies_within(file, above.parent_path() / "blobs") && !is_symlink(above.parent_path() / "blobs")) return true;
  }
  // The first step of the path that is a link must keep its name.
  std::filesystem::path start;
  for (const std::filesystem::path& step : name) {
    std::error_code error;
    const std::filesystem::path target = read_symlink(folder / start / step, error);
    std::filesystem::path other = folder / start / target;
    start /= step;
    if (error) continue;
    if (!other.has_filename()) other = other.parent_path();
    for (auto left = start; !left.empty(); left = left.parent_path(), other = other.parent_path()) {
      if (left.filename() != other.filename()) return false;
    }
    const bool is_checkpoint = is_present(other / weights_file) || is_present(other / shard_index_file) ||
                               is_present(other / "tokenizer.json");
    return is_checkpoint && hops > 0 && belongs_to_a_checkpoint(other, name, hops - 1);
  }
  return false;
}

/// Those of a folder's files that are links to something else.
[[gnu::cold]] inline std::vector<std::string> outside_links(const std::filesystem::path& folder,
                                                            const FileNames& names) {
  std::vector<std::string> links;
  for (const std::filesystem::path& name : names) {
    if (is_present(folder / name) && !belongs_to_a_checkpoint(folder, name)) links.push_back(shown(folder / name));
  }
  return links;
}

/// Throws `FileError` if there is one.
inline void refuse_to_copy(const std::vector<std::string>& outside_links) {
  if (outside_links.empty()) return;
  fail<FileError>(outside_links.front(),
                  ": is a link to a file outside the checkpoint, which saving would copy; if that ",
                  "is meant, put a copy of the file in the link's place");
}

/// Throws `FileError` if writing this file of a folder would overwrite one elsewhere. Only the weights may lie
/// elsewhere, as on a larger disk, unless they are another checkpoint's there.
[[gnu::cold]] inline void refuse_to_write_outside(const std::filesystem::path& folder,
                                                  const std::filesystem::path& name) {
  if (lies_within(folder / name, folder)) return;
  const std::filesystem::path target = real_path(folder / name);
  if (name == weights_file && target.extension() == ".safetensors" && !is_present(target.parent_path() / "config.json"))
    return;
  fail<FileError>(shown(folder / name), ": is a link to ", shown(target),
                  ", which saving would overwrite; remove the link, or save to another folder");
}

}  // namespace gatefold::detail
