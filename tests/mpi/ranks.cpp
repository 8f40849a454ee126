// Experts over MPI against one process. Every rank runs all of it: mpirun -n N gatefold_mpi_tests
#include <doctest/doctest.h>

#include <gatefold/mpi.hpp>
#include <thread>

#include "support/families.hpp"
#include "support/file_bytes.hpp"
#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

/// Also starts MPI.
std::pair<std::size_t, std::size_t> rank_and_size() {
  const detail::Link link(MPI_COMM_WORLD);
  return {link.rank(), link.size()};
}

auto spread_logits(const AnyModel& model, const SessionOptions& options) {
  std::vector<Token> tokens(700);
  for (std::uint64_t at = 0; Token & token : tokens) token = static_cast<Token>(detail::random_bits(1, at++) % 50);
  Session session{model, options};
  if (session.takes_source()) session.set_source(std::span(tokens).first(20));
  session.forward(tokens);
  session.forward({7});
  return session.forward_all({9, 2});
}

/// Throws on the rank that `broken` is set on.
struct Brittle {
  static constexpr std::size_t input_width = 8;
  static constexpr std::size_t output_width = 8;
  static inline bool broken = false;

  Linear<8, 8> inner;

  static constexpr void visit(auto& visitor) { visitor("inner", &Brittle::inner); }

  void forward(Input<8> in, Output<8> out, Pass pass) const {
    if (broken) throw Error("the expert broke");
    inner.forward(in, out, pass);
  }
};

using BrittleLayer = MoE<TopKRouter<8, 4, 4>, Brittle>;

BrittleLayer spread_layer(std::uint64_t last_expert = 1) {
  BrittleLayer layer;
  seed(layer, 1);
  seed(layer.experts[3], last_expert);
  const ScratchFolder folder;
  save_packed(layer, folder.path() / "layer");
  return load<BrittleLayer>(folder.path() / "layer", {.experts = spread()});
}

}  // namespace

TEST_CASE("the logits are those of one process, and each rank holds its share") {
  const std::filesystem::path trace = std::filesystem::path(GATEFOLD_FIXTURES) / "offload/trace-1.safetensors";
  for (const auto& path : {checkpoint("granitemoe"), family("deepseek_v3/model.gguf"), family("gpt_oss"),
                           family("gpt_oss_mxfp4"), family("switch")}) {
    CAPTURE(path);
    const bool granite = path == checkpoint("granitemoe");
    const auto open = [&](const std::filesystem::path& from, const LoadOptions& options) {
      return granite ? load_tiny(from, options) : load_family(from, options);
    };
    const AnyModel model = open(path, {.threads = 1, .experts = spread({.trace = granite ? trace : ""})});
    const ExpertRanks ranks(model);
    if (granite) {
      const std::size_t each = std::size_t{2} * (2 * 32 * 40 + 64 * 24);  // bf16, in panels of 32 rows
      CHECK(ranks.expert_bytes() == (10 + ranks.size() - 1 - ranks.rank()) / ranks.size() * each);
    }
    if (ranks.rank() != 0) {
      CHECK(throws<InputError>([&] { return Session(model); }, "only rank 0"));
      ranks.serve({.threads = 1});
      continue;
    }
    const AnyModel whole = open(path, {.threads = 1});
    SessionOptions options{.context = 800, .chunk = 600, .threads = 1};
    if (granite) options.top_k = 4;
    const auto expected = spread_logits(whole, options);
    std::thread other([&] { CHECK(same_bits(spread_logits(model, options), expected)); });
    CHECK(same_bits(spread_logits(model, options), expected));
    other.join();
    if (granite) CHECK(ranks.traffic().exchanges <= 2 * 4 * 2);  // sessions, passes, layers
    CHECK((ranks.traffic().messages > 0) == (ranks.size() > 1));
  }
}

TEST_CASE("experts are dealt by their load") {
  const std::vector<std::uint64_t> loads{9, 1, 8, 2, 0, 5, 5, 5, 5, 50};
  CHECK(detail::deal_experts(loads, std::array<std::size_t, 2>{5, 5}, 2) ==
        std::vector<std::size_t>{0, 0, 1, 1, 0, 1, 1, 1, 0, 0});
}

TEST_CASE("ranks that load different checkpoints, or none, are refused together") {
  const auto [rank, size] = rank_and_size();
  const bool last = rank + 1 == size;
  const auto open = [&](const char* name, const LoadOptions& options = {.experts = spread()}) {
    return [=] { return load_tiny(checkpoint(name), options); };
  };
  if (size > 1) {
    CHECK(throws<MismatchError>([&] { return spread_layer(last ? 2 : 1); }, "another checkpoint"));
    CHECK(throws<MismatchError>(open("granitemoe", {.weights = last ? Format::q8 : Format::q4, .experts = spread()}),
                                "another format"));
    const auto measure = [] { return memory_needed<TinyGranite>(checkpoint("granitemoe"), {.experts = spread()}); };
    CHECK((last ? throws<InputError>(measure, "while rank") : throws<InputError>(open("granitemoe"), "while rank")));
  }
  CHECK(throws<Error>(open(last ? "absent" : "granitemoe"), "absent"));
  CHECK(throws<Error>(open("llama"), "no experts"));
  CHECK(throws<Error>(open("mixtral", {.experts = spread({.trace = GATEFOLD_FIXTURES "/offload/trace-1.safetensors"})}),
                      "another model"));
}

TEST_CASE("a rank that is no part of the communicator is refused") {
  CHECK(throws<InputError>([] { load_tiny(checkpoint("mixtral"), {.experts = spread({.ranks = MPI_COMM_NULL})}); },
                           "MPI_COMM_NULL"));
}

TEST_CASE("an expert on another rank is told its layer, and the position and the token of each row") {
  struct Stamp : Brittle {
    static void forward(Input<8> in, Output<8> out, Pass pass) {
      for (std::size_t row = 0; row < in.shape()[0]; ++row) {
        out.slice(row, 1).fill(static_cast<float>(pass.position(row) + 10 * pass.layer()));
        out(row, 0) = static_cast<float>(pass.tokens()[row]);
      }
    }
  };
  using Model = Decoder<Embedding<9, 8>, Stack<Linear<8, 8>, MoE<TopKRouter<8, 4, 2>, Stamp>>, Identity<8>>;
  Model whole;
  seed(whole, 1);
  const ScratchFolder folder;
  save_packed(whole, folder.path() / "model");
  const auto model = load<Model>(folder.path() / "model", {.experts = spread()});
  if (rank_and_size().first != 0) return ExpertRanks(model).serve({.threads = 1});
  const std::vector<Token> tokens{3, 1, 4, 1, 5, 8, 2, 6};
  CHECK(same_bits(run(model, tokens, {.chunk = 3}), run(whole, tokens)));
}

TEST_CASE("a damaged expert of a packed file is refused by all ranks") {
  BrittleLayer layer;
  seed(layer, 1);
  const ScratchFolder folder;
  save_packed(layer, folder.path() / "layer");
  flip_bit(folder.path() / "layer", 8 * (file_size(folder.path() / "layer") - 4096 + 900));  // in the last expert
  CHECK(throws<Error>([&] { load<BrittleLayer>(folder.path() / "layer", {.experts = spread()}); }, "is damaged"));
}

TEST_CASE("an error on one rank ends all with its message") {
  const auto [rank, size] = rank_and_size();
  for (const std::size_t culprit : {std::size_t{0}, size - 1}) {
    const BrittleLayer layer = spread_layer();
    Brittle::broken = rank == culprit;
    const auto work = [&, first = rank == 0] {
      first ? static_cast<void>(run(layer, noise(8, 1))) : ExpertRanks(layer).serve({.threads = 1});
    };
    CHECK(throws<Error>(work, "the expert broke"));
    CHECK(throws<RankError>(work, detail::concat("rank ", culprit, ": the expert broke")));
  }
  Brittle::broken = false;
}

TEST_CASE("a rank that gives up hangs no other") {
  const auto [rank, size] = rank_and_size();
  if (const BrittleLayer layer = spread_layer(); rank == 0 && size > 1) {
    CHECK(throws<RankError>([&] { run(layer, noise(80'000, 1)); }, "without serving"));
  }
  if (const BrittleLayer layer = spread_layer(); rank != 0) {
    ExpertRanks(layer).stop("it has no tokenizer");
  } else if (size > 1) {
    CHECK(throws<RankError>([&] { run(layer, noise(8, 1)); }, "it has no tokenizer"));
  }
  const BrittleLayer layer = spread_layer();
  if (rank == 0) {
    ExpertRanks(layer).stop("the prompt is empty");
  } else {
    CHECK(throws<RankError>([&] { ExpertRanks(layer).serve(); }, "rank 0: the prompt is empty"));
  }
}

TEST_CASE("finalising MPI before the model is gone ends the others") {  // this must come last
  const BrittleLayer layer = spread_layer();
  const bool first = ExpertRanks(layer).rank() == 0;
  if (!first) ExpertRanks(layer).serve();
  MPI_Finalize();
  if (first) CHECK(throws<RankError>([&] { run(layer, noise(8, 1)); }, "stopped"));
}
