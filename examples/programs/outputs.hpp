// Keeps a program from writing over what it reads.
#pragma once

#include <filesystem>
#include <gatefold/io.hpp>
#include <string>
#include <system_error>
#include <vector>

/// A path as UTF-8, for messages.
inline std::string utf8_of(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

/// The files that a program reads, and those that it is going to write.
class Outputs {
  using Path = std::filesystem::path;

 public:
  /// These two pass over an empty path.
  void reads(const Path& file) {
    if (!file.empty()) taken_.push_back({file, "is named twice, and would be overwritten"});
  }

  void reads_model(const Path& checkpoint) {
    if (checkpoint.empty()) return;
    const bool names_folder = checkpoint.filename() == "config.json";
    taken_.push_back(
        {names_folder ? absolute(checkpoint).parent_path() : checkpoint, "is the model itself, which would be lost"});
    for (const Path& file : gatefold::checkpoint_files(checkpoint))
      taken_.push_back({file, "is part of the model itself, which would be lost"});
  }

  /// Throws if the file has no folder, or is one of the others under any name.
  void writes(const Path& file) {
    if (file.empty()) return;
    refuse_if_taken(file);
    if (!is_directory(resolved(file).parent_path()))
      throw gatefold::FileError(utf8_of(file) + ": its folder does not exist");
    reads(file);
  }

  /// The same for a checkpoint's folder, and for each file that it may get.
  void writes_model(const Path& folder) {
    if (folder.empty()) return;
    writes(folder);
    const std::vector<Path> files = gatefold::checkpoint_files(folder);
    for (const Path& file : files) refuse_if_taken(file);
    for (const Path& file : files) reads(file);
  }

 private:
  struct Taken {
    Path path;
    const char* refusal;
  };

  /// Where a write would land, also through a link to a file that does not exist yet.
  static Path resolved(Path path) {
    for (int links = 0; links < 40 && is_symlink(path); ++links) path = path.parent_path() / read_symlink(path);
    std::error_code no_such_path;  // as for a pipe
    path = weakly_canonical(absolute(path), no_such_path);
    return path.has_filename() ? path : path.parent_path();
  }

  void refuse_if_taken(const Path& output) const {
    for (const auto& [path, refusal] : taken_) {
      std::error_code one_is_missing;
      if (resolved(path) == resolved(output) || equivalent(path, output, one_is_missing))
        throw gatefold::InputError(utf8_of(output) + ": " + refusal);
    }
  }

  std::vector<Taken> taken_;
};
