// The operating system's calls for files, on Linux, macOS and Windows: reads at an offset, direct reads and mapping.
#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <system_error>

#ifdef _WIN32
#include "win32.hpp"
#else
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#endif
#ifdef __linux__
#include <sys/xattr.h>
#endif

namespace gatefold::detail {

/// An open file. Threads may read it at once. Every member throws `std::system_error`.
class SystemFile {
 public:
  enum class Mode : std::uint8_t {
    read,
    direct,          ///< past the system's cache; offsets, sizes and addresses must be multiples of `direct_unit`
    write,           ///< for a file that another stream writes: for `flush`, marks and permissions
    create,          ///< the same, of a new file
    create_private,  ///< the same, and outside Windows only its owner may read it
  };

  static constexpr std::size_t direct_unit = 4096;

  explicit SystemFile(const std::filesystem::path& path, Mode mode = Mode::read) {
    const bool creates = mode == Mode::create || mode == Mode::create_private;
    const bool writes = creates || mode == Mode::write;
#ifdef _WIN32
    constexpr unsigned long generic_read = 0x80000000;
    constexpr unsigned long generic_write = 0x40000000;
    constexpr unsigned long share_all = 7;
    constexpr unsigned long create_new = 1;
    constexpr unsigned long open_existing = 3;
    constexpr unsigned long no_buffering = 0x20000000;
    handle_ = CreateFileW(path.c_str(), writes ? generic_write : generic_read, share_all, nullptr,
                          creates ? create_new : open_existing, mode == Mode::direct ? no_buffering : 0, nullptr);
    require(reinterpret_cast<std::intptr_t>(handle_) != -1);
#else
    int flags = (writes ? O_WRONLY : O_RDONLY) | (creates ? O_CREAT | O_EXCL : 0) | O_CLOEXEC;
#ifdef O_DIRECT
    if (mode == Mode::direct) flags |= O_DIRECT;
#endif
    handle_ = open(path.c_str(), flags, mode == Mode::create_private ? 0600 : 0666);
    require(handle_ >= 0);
#ifdef F_NOCACHE
    if (mode == Mode::direct) fcntl(handle_, F_NOCACHE, 1);
#endif
#endif
  }

  SystemFile(const SystemFile&) = delete;
  SystemFile& operator=(const SystemFile&) = delete;

  ~SystemFile() {
#ifdef _WIN32
    CloseHandle(handle_);
#else
    close(handle_);
#endif
  }

  /// Fills `out` from `offset` on. Returns the bytes that it read, which are fewer only where the file ends.
  [[nodiscard]] std::size_t read(std::uint64_t offset, std::span<std::byte> out) const {
    constexpr std::size_t most = std::size_t{1} << 30U;  // each system limits one call to 2 or 4 GB
    std::size_t done = 0;
    while (done < out.size()) {
      const std::size_t count = read_some(offset + done, out.subspan(done, std::min(most, out.size() - done)));
      if (count == 0) break;
      done += count;
    }
    return done;
  }

  /// The first `size` bytes, at least one, which the file must have. They stay readable after it is closed.
  [[nodiscard]] std::shared_ptr<const std::byte> map(std::size_t size) const {
#ifdef _WIN32
    constexpr unsigned long page_read_only = 2;
    constexpr unsigned long map_read = 4;
    const std::shared_ptr<void> mapping(CreateFileMappingW(handle_, nullptr, page_read_only, 0, 0, nullptr),
                                        [](void* handle) { return handle == nullptr || CloseHandle(handle) != 0; });
    require(mapping != nullptr);
    void* start = MapViewOfFile(mapping.get(), map_read, 0, 0, size);
    require(start != nullptr);
    return {static_cast<const std::byte*>(start), [start](const std::byte*) { UnmapViewOfFile(start); }};
#else
    void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, handle_, 0);
    require(start != MAP_FAILED);
    return {static_cast<const std::byte*>(start), [start, size](const std::byte*) { munmap(start, size); }};
#endif
  }

  /// It differs once the file has been written to. Times count nanoseconds, or on Windows hundreds of them.
  struct Stamp {
    std::int64_t identity;  ///< the inode, or on Windows the time of creation
    std::int64_t size;
    std::int64_t modified;  ///< a program can set this one back, as `cp -p` does
    std::int64_t changed;   ///< this one also follows renaming, permissions and hard links
    std::int64_t links;

    bool operator==(const Stamp&) const = default;
  };

  [[nodiscard]] Stamp stamp() const {
#ifdef _WIN32
    // Its declaration needs an enumeration of <windows.h>, so it is looked up.
    static const auto information =
        reinterpret_cast<int (*)(void*, int, void*, unsigned long)>(reinterpret_cast<void (*)()>(
            GetProcAddress(GetModuleHandleW(L"kernel32.dll"), "GetFileInformationByHandleEx")));
    std::int64_t basic[5] = {};     // FILE_BASIC_INFO
    std::int64_t standard[3] = {};  // FILE_STANDARD_INFO
    require(information(handle_, 0, basic, sizeof basic) != 0 &&
            information(handle_, 1, standard, sizeof standard) != 0);
    return {basic[0], standard[1], basic[2], basic[3], standard[2] & 0xffffffff};
#else
    struct stat status{};
    require(fstat(handle_, &status) == 0);
#ifdef __APPLE__
    const timespec times[] = {status.st_mtimespec, status.st_ctimespec};
#else
    const timespec times[] = {status.st_mtim, status.st_ctim};
#endif
    const auto ticks = [](const timespec& time) {
      return static_cast<std::int64_t>(static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 +
                                       static_cast<std::uint64_t>(time.tv_nsec));
    };
    return {static_cast<std::int64_t>(status.st_ino), status.st_size, ticks(times[0]), ticks(times[1]),
            static_cast<std::int64_t>(status.st_nlink)};
#endif
  }

  /// Gives the file another's owner, group, mode and access list, as far as this user may. Nobody gains by what fails.
  /// On Windows a file has the permissions of its folder.
  void copy_permissions_of([[maybe_unused]] const std::filesystem::path& other) const {
#ifndef _WIN32
    struct stat status{};
    if (stat(other.c_str(), &status) != 0) return;
    bool same_readers = fchown(handle_, status.st_uid, status.st_gid) == 0 ||
                        fchown(handle_, static_cast<uid_t>(-1), status.st_gid) == 0;
#ifdef __linux__
    constexpr const char* key = "system.posix_acl_access";
    std::array<char, 4096> list{};
    const ssize_t size = getxattr(other.c_str(), key, list.data(), list.size());
    const bool has_list = size > 0 || errno == ERANGE;
    if (!has_list) fremovexattr(handle_, key);  // the folder may have given it one
    if (has_list && same_readers)
      same_readers = size > 0 && fsetxattr(handle_, key, list.data(), static_cast<std::size_t>(size), 0) == 0;
#endif
    fchmod(handle_, static_cast<mode_t>(status.st_mode & (same_readers ? 0777U : 0707U)));
#endif
  }

  /// Marks the file as in use while this stays open. Windows needs no mark: it removes no file under a reader.
  void mark_used() const {
#ifndef _WIN32
    flock(handle_, LOCK_SH | LOCK_NB);
#endif
  }

  [[nodiscard]] bool is_marked_by_another() const {
#ifdef _WIN32
    return false;
#else
    return flock(handle_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
#endif
  }

  /// Returns when what was written to the file is on the disk.
  void flush() const {
#ifdef _WIN32
    require(FlushFileBuffers(handle_) != 0);
#else
    require(fsync(handle_) == 0);
#endif
  }

 private:
#ifdef _WIN32
  static void require(bool succeeded) {
    if (!succeeded) throw std::system_error(static_cast<int>(GetLastError()), std::system_category());
  }

  std::size_t read_some(std::uint64_t offset, std::span<std::byte> out) const {
    constexpr unsigned long end_of_file = 38;
    std::uint64_t overlapped[4] = {0, 0, offset, 0};
    unsigned long count = 0;
    require(ReadFile(handle_, out.data(), static_cast<unsigned long>(out.size()), &count,
                     reinterpret_cast<_OVERLAPPED*>(overlapped)) != 0 ||
            GetLastError() == end_of_file);
    return count;
  }

  void* handle_;
#else
  static void require(bool succeeded) {
    if (!succeeded) throw std::system_error(errno, std::generic_category());
  }

  [[nodiscard]] std::size_t read_some(std::uint64_t offset, std::span<std::byte> out) const {
    for (;;) {
      const ssize_t count = pread(handle_, out.data(), out.size(), static_cast<off_t>(offset));
      if (count >= 0) return static_cast<std::size_t>(count);
      require(errno == EINTR);
    }
  }

  int handle_;
#endif
};

}  // namespace gatefold::detail
