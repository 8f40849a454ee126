// Makes and drops 16 short sessions of SmolLM2, six times, and prints the resident memory. It needs Linux.
#include <fstream>
#include <gatefold/io.hpp>
#include <iostream>
#include <string>
#include <vector>

namespace gf = gatefold;

namespace {

std::size_t resident_megabytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (std::size_t kilobytes = 0; word == "VmRSS:" && status >> kilobytes) return kilobytes * 1024 / 1'000'000;
  }
  throw gf::FileError("/proc/self/status does not give the resident memory");
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw gf::InputError("usage: short_sessions SMOLLM2_FOLDER");
  const auto model = gf::load<gf::SmolLM2_135M>(argv[1]);
  std::cout << "the model alone: " << resident_megabytes() << " MB\n";
  for (int round = 1; round <= 6; ++round) {
    std::vector<gf::Session<gf::SmolLM2_135M>> sessions;
    while (sessions.size() < 16)
      sessions.emplace_back(model, gf::SessionOptions{.context = 4096}).forward({1, 2, 3, 4});
    std::cout << "round " << round << ": " << resident_megabytes() << " MB with the sessions, ";
    sessions.clear();
    std::cout << resident_megabytes() << " MB after them\n";
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "short_sessions: " << error.what() << '\n';
  return 1;
}
