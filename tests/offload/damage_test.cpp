// Flipped bits in packed models, traces and predictors.
#include <doctest/doctest.h>

#include <functional>
#include <gatefold/io/packed_file.hpp>
#include <gatefold/offload.hpp>

#include "support/file_bytes.hpp"
#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;
namespace fs = std::filesystem;

namespace {

/// Flips seeded bits of the file, one at a time. `is_right` must hold or throw an `Error`. Returns how often it threw.
std::size_t refusals(const fs::path& file, std::uint64_t flips, const std::function<bool()>& is_right) {
  REQUIRE(is_right());
  std::size_t refused = 0;
  for (std::uint64_t flip = 0; flip < flips; ++flip) {
    const std::uint64_t bit = detail::random_bits(1, flip) % (8 * file_size(file));
    INFO("bit ", bit);
    flip_bit(file, bit);
    try {
      const bool right = is_right();
      CHECK(right);
    } catch (const Error&) {
      ++refused;
    }
    flip_bit(file, bit);
  }
  return refused;
}

struct PackedGranite : ScratchFolder {
  AnyModel model = load_tiny(checkpoint("granitemoe"), {.weights = Format::q8});
  fs::path file = path() / "model.packed";
  std::vector<Token> tokens = reference_tokens("granitemoe");
  Session<AnyModel>::Rows logits = run(model, tokens);

  PackedGranite() { save_packed(model, file); }

  [[nodiscard]] bool gives_logits(const LoadOptions& options) const {
    const AnyModel loaded = load_tiny(file, options);
    return same_bits(run(loaded, tokens), logits) && loaded.info.config == model.info.config;
  }

  void damage(const std::string& parameter) const {
    const detail::PackedFile packed(file);
    const detail::Json& entry = packed.field("parameters", detail::Json::value_t::object).at(parameter);
    flip_bit(file, 8 * packed.offset_of(packed.extent(entry, entry.at("bytes")).get()));
  }
};

}  // namespace

TEST_CASE("the checksum is XXH3") {
  // From the Python package xxhash.
  detail::Checksum checksum;
  checksum.add("gate");
  checksum.add("fold");
  CHECK(checksum.text() == "b35c532ba20068d8");
}

TEST_CASE_FIXTURE(PackedGranite, "no flipped bit of a packed model changes an answer, mapped or streamed") {
  // Only the padding between extents is not covered.
  CHECK(refusals(file, 60, [&] { return gives_logits({}); }) > 30);
  CHECK(refusals(file, 60, [&] { return gives_logits({.experts = streamed({.memory = 20'000})}); }) > 30);
}

TEST_CASE_FIXTURE(PackedGranite, "damaged weights are refused however they are read, and are not saved again") {
  const std::string name = "layers.1.ffn.experts.3.up.weight";
  damage(name);
  const std::string bytes = detail::read_file(file);
  CHECK_REFUSED(FileError, "model.packed: is damaged", load_tiny(file));
  CHECK_REFUSED(FileError, "is damaged", load_tiny(file, {.weights = Format::f32}));
  CHECK_REFUSED(FileError, "is damaged", load<TinyGranite>(std::as_bytes(std::span(bytes))));
  const AnyModel lazy = load_tiny(file, {.experts = streamed({.memory = 20'000})});
  CHECK_REFUSED(FileError, "is damaged", run(lazy, tokens));
  CHECK_REFUSED(FileError, "is damaged", get_parameter(lazy, name));
  CHECK_REFUSED(FileError, "is damaged", save_packed(lazy, path() / "again"));
  CHECK_REFUSED(FileError, "is damaged", save(lazy, path() / "again"));
}

TEST_CASE_FIXTURE(PackedGranite, "an expert that is damaged after its first use is refused") {
  const AnyModel lazy = load_tiny(file, {.experts = streamed({.memory = 20'000})});
  REQUIRE(same_bits(run(lazy, tokens), logits));
  const auto date = last_write_time(file);
  damage("layers.0.ffn.experts.0.gate.weight");
  last_write_time(file, date + std::chrono::seconds(5));  // the file system's clock may not have ticked
  CHECK_REFUSED(FileError, "is damaged", run(lazy, tokens));
}

TEST_CASE_FIXTURE(PackedGranite, "every flipped bit of a trace or a predictor is refused") {
  const fs::path trace = path() / "trace";
  record_trace(model, std::vector(1, std::vector<Token>{1, 2, 3}), trace, {.session = {.threads = 1}});
  CHECK(refusals(trace, 200, [&] { return !replay_trace(trace, std::array{1.0}).empty(); }) == 200);

  const fs::path predictor = path() / "predictor";
  copy(fs::path(GATEFOLD_FIXTURES) / "offload/linear-2.safetensors", predictor);
  const LoadOptions options{.experts = streamed({.memory = 20'000, .predictor = predictor})};
  CHECK(refusals(predictor, 60, [&] { return gives_logits(options); }) == 60);
}
