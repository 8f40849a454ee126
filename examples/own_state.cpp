// Runs a network with two stateful layers of the user's own, and compares it with PyTorch: in one call, after a rewind,
// in a fork, from a saved session and in a batch.
#include "own_state.hpp"

#include <cstdio>
#include <filesystem>
#include <gatefold/io.hpp>

namespace gf = gatefold;

int main(int argc, char** argv) try {
  if (argc != 3) throw gf::InputError("usage: own_state tests/fixtures/stateful SESSION_FILE_TO_WRITE");
  const std::filesystem::path folder = argv[1];
  own::Network network;
  gf::load_weights(network, folder / "weights.safetensors");  // PyTorch's state_dict, with no map of names
  const auto in = gf::load_tensor<gf::dynamic, 6>(folder / "example.safetensors", "in");
  const auto out = gf::load_tensor<gf::dynamic, 16>(folder / "example.safetensors", "out");

  bool all_equal = true;
  const auto compare = [&](const char* way, gf::Input<16> found, std::size_t first_row) {
    const float* expected = out.data() + 16 * first_row;
    const bool equal = std::equal(found.data(), found.data() + found.size(), expected,
                                  [](float a, float b) { return std::abs(a - b) < 1e-5F; });
    std::printf("%s: %s PyTorch\n", way, equal ? "equal to" : "differs from");
    all_equal &= equal;
  };

  gf::Session session{network};
  compare("one call", session.forward(in.slice(0, 60)), 0);
  session.rewind(20);
  compare("after a rewind", session.forward(in.slice(40, 10)), 40);
  compare("in a fork", session.fork().forward(in.slice(50, 5)), 50);

  gf::save_session(session, argv[2]);
  gf::Session restored{network};
  gf::load_session(restored, argv[2]);
  compare("from a saved session", restored.forward(in.slice(50, 5)), 50);

  gf::Batch batch{network};
  const auto last_rows = batch.forward({{session, in.slice(50, 7)}, {restored, in.slice(55, 3)}});
  compare("in a batch", last_rows, 56);
  return all_equal ? 0 : 1;
} catch (const gf::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
