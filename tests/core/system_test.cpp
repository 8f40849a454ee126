// Memory that is taken on demand, paths in the environment, and the tests for NaN.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <gatefold/core/environment.hpp>
#include <gatefold/core/finite.hpp>
#include <gatefold/core/memory.hpp>
#include <limits>
#include <vector>

using namespace gatefold;
using namespace gatefold::detail;

TEST_CASE("a buffer on demand holds only the pages that were written, however often one has come and gone") {
#ifdef __linux__
  constexpr std::size_t size = std::size_t{6} << 20U;
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  for (int round = 0; round < 4; ++round) {
    const Buffer buffer = Buffer::on_demand(size);
    std::memset(buffer.data(), 1, 3 * page);
    std::vector<unsigned char> resident(size / page);
    REQUIRE(mincore(buffer.data(), size, resident.data()) == 0);
    CHECK(std::ranges::count_if(resident, [](unsigned char flags) { return (flags & 1U) != 0; }) == 3);
    CHECK(std::count(buffer.data() + 3 * page, buffer.data() + size, std::byte{0}) == size - 3 * page);
    std::memset(buffer.data(), 1, size);
  }
#else
  MESSAGE("SKIPPED: only Linux is asked which pages are in memory");
#endif
}

TEST_CASE("a path in the environment keeps characters of every script") {
  const std::filesystem::path path = u8"wei\u00DFe/\u6A21\u578B";
#ifdef _WIN32
  REQUIRE(_wputenv_s(L"GATEFOLD_TEST_PATH", path.c_str()) == 0);
#else
  REQUIRE(setenv("GATEFOLD_TEST_PATH", path.c_str(), 1) == 0);
#endif
  CHECK(environment_path("GATEFOLD_TEST_PATH").u8string() == path.u8string());
  CHECK(environment_path("GATEFOLD_TEST_UNSET").empty());
}

TEST_CASE_TEMPLATE("NaN and infinity are told by their bits", T, float, double) {
  using Limits = std::numeric_limits<T>;
  for (const T sign : {T{1}, T{-1}}) {
    for (const T value : {T{0}, Limits::denorm_min(), T{1}, Limits::max()})
      CHECK((is_finite(sign * value) && !is_nan(sign * value)));
    CHECK((!is_finite(sign * Limits::infinity()) && !is_nan(sign * Limits::infinity())));
  }
  for (const T value : {Limits::quiet_NaN(), -Limits::quiet_NaN(), Limits::signaling_NaN()})
    CHECK((!is_finite(value) && is_nan(value)));
}
