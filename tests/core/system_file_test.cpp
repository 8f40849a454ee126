// The system's calls for files.
#include <doctest/doctest.h>

#include <cstring>
#include <fstream>
#include <gatefold/core/memory.hpp>
#include <gatefold/core/system_file.hpp>

#include "support/scratch.hpp"

using gatefold::detail::SystemFile;

namespace {

struct Sample : gatefold::test::ScratchFolder {
  std::filesystem::path file = path() / u8"wei\u00DFe \u6A21\u578B";
  std::string bytes;

  Sample() {
    for (std::size_t at = 0; at < 3 * SystemFile::direct_unit + 5; ++at) bytes += static_cast<char>(at * 7 % 251);
    std::ofstream(file, std::ios::binary) << bytes;
  }

  [[nodiscard]] bool holds(std::size_t offset, std::span<const std::byte> found) const {
    return std::memcmp(bytes.data() + offset, found.data(), found.size()) == 0;
  }
};

}  // namespace

TEST_CASE("a file is read at any offset, up to its end") {
  const Sample sample;
  const SystemFile file(sample.file);
  std::array<std::byte, 100> found{};
  CHECK(file.read(4001, found) == 100);
  CHECK(sample.holds(4001, found));
  CHECK(file.read(sample.bytes.size() - 3, found) == 3);
  CHECK(file.read(std::uint64_t{1} << 33U, found) == 0);
  CHECK_THROWS_AS(SystemFile(sample.path() / "absent"), std::system_error);
}

TEST_CASE("a mapping outlives its file") {
  const Sample sample;
  const auto mapped = SystemFile(sample.file).map(sample.bytes.size());
  CHECK(sample.holds(0, {mapped.get(), sample.bytes.size()}));
}

TEST_CASE("a direct read gives the same bytes") {
  constexpr std::size_t unit = SystemFile::direct_unit;
  const Sample sample;
  const gatefold::detail::Buffer room(3 * unit);
  const std::span out(room.data() + (unit - reinterpret_cast<std::uintptr_t>(room.data()) % unit), 2 * unit);
  try {
    CHECK(SystemFile(sample.file, SystemFile::Mode::direct).read(unit, out) == out.size());
    CHECK(sample.holds(unit, out));
  } catch (const std::system_error& error) {
    REQUIRE(error.code() == std::errc::invalid_argument);
    MESSAGE("SKIPPED: the file system of the temporary folder has no direct reads");
  }
}
