// Writes files atomically: to a temporary file, which is then renamed.
#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <list>
#include <memory>
#include <random>
#include <span>
#include <string_view>
#include <system_error>
#include <utility>

#include "../core/error.hpp"
#include "../core/system_file.hpp"
#include "file.hpp"

namespace gatefold::detail {

/// Where a chain of links ends, whether or not there is a file. Throws `FileError` for a chain that does not end.
inline std::filesystem::path end_of_links(std::filesystem::path path) {
  constexpr int most_links = 40;  // as in Linux
  for (int links = 0; links < most_links; ++links) {
    std::error_code not_a_link;
    const std::filesystem::path target = read_symlink(path, not_a_link);
    if (not_a_link) return path;
    path = path.parent_path() / target;
  }
  fail<FileError>(shown(path), ": its links lead in a circle");
}

/// Who may read a file that replaces none. By default that is the user's usual choice.
struct NewFileAccess {
  std::filesystem::path like{};  ///< a file whose permissions it takes, if that exists
  bool owner_only = false;
};

/// Writes beside its target, and takes the target's place and permissions at `commit`. Without that, it leaves nothing
/// behind. If the path is a link, the target is the file that it leads to. Every member throws `FileError`.
class AtomicFile {
 public:
  /// What the name of an unfinished file starts with. Its writer has marked it as used.
  static constexpr std::string_view part_prefix = ".gatefold-";

  explicit AtomicFile(const std::filesystem::path& path, const NewFileAccess& access = {})
      : target_(end_of_links(path)) {
    std::error_code error;
    const auto status = std::filesystem::status(path, error);  // the system refuses a link that is not safe to follow
    if (status.type() == std::filesystem::file_type::none) refuse(error.message());
    // Renaming would put a plain file in the place of a device or a pipe.
    if (!target_.has_filename() || (exists(status) && !is_regular_file(status))) refuse("it is not a regular file");
    if (leads_to_open_file(path)) refuse("it stands for a stream, such as standard output, and not for a file");
    like_ = exists(status) ? target_ : access.like;
    const bool secret = access.owner_only || is_present(like_);  // until it has the permissions that it is to have
    std::random_device random;
    const std::filesystem::path part = target_.parent_path() / concat(part_prefix, random(), "-", random(), ".part");
    temporary_.path = part;
    try {
      handle_ =
          std::make_unique<SystemFile>(part, secret ? SystemFile::Mode::create_private : SystemFile::Mode::create);
    } catch (const std::system_error& failure) {
      refuse(failure.code().message());
    }
    handle_->mark_used();
    attempt([&] { stream_.open(part, std::ios::binary); });
  }

  void write(std::string_view text) {
    attempt([&] { stream_ << text; });
  }

  void write(std::span<const std::byte> bytes) {
    write(std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
  }

  /// The next write begins there.
  void seek(std::uint64_t offset) {
    attempt([&] { stream_.seekp(static_cast<std::streamoff>(offset)); });
  }

  /// The unfinished file, with all that was written so far.
  const std::filesystem::path& written() {
    attempt([&] { stream_.flush(); });
    return temporary_.path;
  }

  /// Whether a file that is at the target by now stays, as one with the same contents that somebody may have open.
  enum class IfExists : std::uint8_t { replace, keep };

  /// Puts all bytes on the disk, so that `commit` needs no more room there. It fails if any write has failed.
  void finish() {
    if (finished_) return;
    attempt([&] { stream_.close(); });
    handle_->copy_permissions_of(like_);
    reporting(target_, [&] { handle_->flush(); });
    finished_ = true;
  }

  /// Finishes, and replaces the target.
  void commit(IfExists if_exists = IfExists::replace) {
    finish();
    if (if_exists == IfExists::keep && is_present(target_)) return;
    std::error_code error;
    std::filesystem::rename(temporary_.path, target_, error);
    if (error) refuse(error.message());
  }

 private:
  /// A member of its own, so that the file also goes if the constructor throws.
  struct Temporary {
    std::filesystem::path path;

    Temporary() = default;
    Temporary(const Temporary&) = delete;
    Temporary& operator=(const Temporary&) = delete;

    ~Temporary() {
      std::error_code ignored;
      std::filesystem::remove(path, ignored);
    }
  };

  /// On Linux /dev/stdout is a link, through /proc, to the file that the shell has opened, perhaps to append to.
  static bool leads_to_open_file(std::filesystem::path path) {
    for (std::error_code error; is_symlink(path, error); path = path.parent_path() / read_symlink(path, error)) {
      if (shown(weakly_canonical(absolute(path, error).parent_path(), error)).starts_with("/proc/")) return true;
    }
    return false;
  }

  // A stream tells only that it failed; errno tells why.
  template <class Operation>
  void attempt(const Operation& operation) {
    errno = 0;
    operation();
    if (stream_) return;
    refuse(std::generic_category().message(errno == 0 ? EIO : errno));
  }

  [[noreturn]] void refuse(std::string_view cause) const {
    fail<FileError>(shown(target_), ": cannot be written: ", cause);
  }

  std::filesystem::path target_;
  std::filesystem::path like_;
  Temporary temporary_;
  std::unique_ptr<SystemFile> handle_;
  std::ofstream stream_;  // after the temporary, since Windows removes no open file
  bool finished_ = false;
};

/// Small files that are all on the disk before any takes its place. Every member throws `FileError`.
class AtomicFiles {
 public:
  /// `check` is shown each path before anything is written there.
  explicit AtomicFiles(std::function<void(const std::filesystem::path&)> check) : check_(std::move(check)) {}

  /// Makes the file's folder if that is missing.
  void add(const std::filesystem::path& path, std::string_view text) {
    check_(path);
    reporting(path.parent_path(), [&] { create_directories(path.parent_path()); });
    AtomicFile& file = files_.emplace_back(path);
    file.write(text);
    file.finish();
  }

  void commit() {
    for (AtomicFile& file : files_) file.commit();
  }

 private:
  std::function<void(const std::filesystem::path&)> check_;
  std::list<AtomicFile> files_;
};

}  // namespace gatefold::detail
