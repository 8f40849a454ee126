// A temporary folder for the files that a test writes.
#pragma once

#include <filesystem>
#include <random>
#include <string>
#include <system_error>

namespace gatefold::test {

/// A new, empty folder, which is removed with all that it holds.
class ScratchFolder {
 public:
  ScratchFolder() {
    std::random_device random;
    do {
      path_ = std::filesystem::temp_directory_path() / ("gatefold-test-" + std::to_string(random()));
    } while (!std::filesystem::create_directory(path_));
  }

  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace gatefold::test
