// The names that profiles and benchmarks give to types and to caches.
#include <doctest/doctest.h>

#include <gatefold/profile.hpp>

#include "../released/google_benchmark.hpp"

namespace gf = gatefold;

namespace {

TEST_CASE("a type's name is the same from each compiler's signature") {
  for (const char* signature :
       {"gatefold::detail::PartScope::PartScope(const L&, gatefold::Observer*) [with L = {anonymous}::A<B<3> >]",
        "gatefold::detail::PartScope::PartScope(const L &, Observer *) [L = (anonymous namespace)::A<B<3>>]",
        "__cdecl gatefold::detail::PartScope::PartScope<struct `anonymous namespace'::A<B<3> >>(const A<B<3> > &)"})
    CHECK(gf::detail::type_in_signature(signature) == "A<B<3>>");
}

#ifdef WITH_GOOGLE_BENCHMARK

TEST_CASE("a cache's room grows with the threads only if each core has its own") {
  const std::vector<benchmark::CPUInfo::CacheInfo> caches{
      {"Data", 1, 100, 1}, {"Instruction", 1, 900, 1}, {"Unified", 2, 1000, 1}, {"Unified", 3, 9000, 4}};
  CHECK(gf::detail::cache_level(caches, 4, 1, 200) == "L2");
  CHECK(gf::detail::cache_level(caches, 4, 2, 200) == "L1");
  CHECK(gf::detail::cache_level(caches, 4, 8, 4001) == "L3");
  CHECK(gf::detail::cache_level(caches, 4, 4, 9001) == "memory");
}

#endif

}  // namespace
