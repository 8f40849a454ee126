// What this machine can do at most, on so many threads, as JSON: GB/s read from memory, and GOP/s on registers alone.
#include <cstdio>
#include <cstdlib>
#include <gatefold/profile.hpp>

int main(int argc, char** argv) {
  const gatefold::MachineLimits limits =
      gatefold::measure_limits({.threads = argc > 1 ? std::strtoul(argv[1], nullptr, 10) : 0});
  std::printf(R"({"read": %.1f, "32": %.0f, "16": %.0f, "8": %.0f, "4": %.0f})"
              "\n",
              limits.read, limits.f32, limits.bf16, limits.int8, limits.int4);
  return 0;
}
