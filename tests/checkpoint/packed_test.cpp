// Packed models: saved, mapped, read from memory, and refused.
#include <doctest/doctest.h>

#include <gatefold/io/packed_file.hpp>

#include "support/file_bytes.hpp"
#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;
namespace fs = std::filesystem;

namespace {

struct PackedGranite : ScratchFolder {
  TinyGranite model = load<TinyGranite>(checkpoint("granitemoe"), {.weights = Format::q4});
  fs::path file = path() / "model.packed";

  PackedGranite() { save_packed(model, file); }

  /// Keeps the length, and gives the header a checksum that fits.
  void replace(std::string_view from, std::string_view to) const {
    save_packed(model, file);
    std::string bytes = detail::read_file(file);
    REQUIRE(bytes.find(from) != std::string::npos);
    bytes.replace(bytes.find(from), to.size(), to);
    detail::PackedFile::Start start{};
    std::memcpy(&start, bytes.data(), sizeof start);
    const std::span header(bytes.data(), sizeof start + start.header_bytes);
    save_text(bytes.replace(header.size(), 8, bytes_of(detail::checksum_of(std::as_bytes(header)))), file);
  }
};

struct Tuned : Linear<4, 4> {
  double gain = 1;

  static constexpr void visit(auto& visitor) {
    Linear::visit(visitor);
    visitor("gain", &Tuned::gain);
  }
};

struct Derived : Linear<4, 4> {};

template <class Bytes>
concept Loadable = requires(Bytes&& bytes) { load<Linear<4, 4>>(std::forward<Bytes>(bytes)); };
static_assert(Loadable<std::vector<std::byte>&> && Loadable<std::span<std::byte>> && !Loadable<std::vector<std::byte>>);

template <class A, class B>
bool same_logits(const A& a, const B& b) {
  return same_bits(run(a, reference_tokens("granitemoe")), run(b, reference_tokens("granitemoe")));
}

}  // namespace

TEST_CASE_FIXTURE(PackedGranite, "q4 keeps the sensitive matrices in q6, and routers as they were") {
  for (const ParameterInfo& parameter : list_parameters(model)) {
    if (parameter.shape.size() != 2) continue;
    INFO(parameter.name);
    const auto has = [&](const char* word) { return parameter.name.find(word) != std::string::npos; };
    const Format others = has("experts") ? Format::q4 : Format::q6;
    CHECK(parameter.format == (has("router") ? Format::bf16 : others));
  }
}

TEST_CASE_FIXTURE(PackedGranite, "a packed model has its type, settings and bits again, and packs to the same bytes") {
  const auto loaded = load<TinyGranite>(file);
  CHECK(same_logits(loaded, model));
  CHECK(same_logits(load_tiny(file), model));
  CHECK(loaded.info.end_tokens == model.info.end_tokens);
  CHECK(model_type(file) == model_type(checkpoint("granitemoe")));
  CHECK(memory_needed<TinyGranite>(file).weights == memory_needed(model).weights);

  const std::string bytes = detail::read_file(file);
  save_packed(loaded, path() / "again");
  CHECK(detail::read_file(path() / "again") == bytes);

  convert(model, Format::f32);
  CHECK(same_logits(load<TinyGranite>(file, {.weights = Format::f32}), model));
}

TEST_CASE_FIXTURE(PackedGranite, "each expert is one extent that starts a page") {
  const detail::PackedFile packed(file);
  const detail::Json& entries = packed.field("parameters", detail::Json::value_t::object);
  for (std::size_t expert = 0; expert < 10; ++expert) {
    std::uint64_t end = 0;
    for (const char* matrix : {"gate", "up", "down"}) {
      const detail::Json& entry =
          entries.at(detail::concat("layers.", expert / 5, ".ffn.experts.", expert % 5, ".", matrix, ".weight"));
      const auto bytes = entry["bytes"].get<std::uint64_t>();
      if (end == 0) CHECK(reinterpret_cast<std::uintptr_t>(packed.extent(entry, bytes).get()) % 4096 == 0);
      if (end != 0) CHECK(entry["offset"] == end);
      end = entry["offset"].get<std::uint64_t>() + bytes;
    }
  }
}

TEST_CASE_FIXTURE(PackedGranite, "bytes in memory load at any address, and only aligned ones are referred to") {
  const std::string bytes = detail::read_file(file);
  const detail::Buffer memory(bytes.size() + 1);
  for (const std::size_t shift : {0U, 1U}) {
    std::memcpy(memory.data() + shift, bytes.data(), bytes.size());
    const auto loaded = load<TinyGranite>(std::span(memory.data() + shift, bytes.size()));
    CHECK(same_logits(loaded, model));
    std::memset(memory.data(), 0, bytes.size());
    CHECK(same_logits(loaded, model) == (shift == 1));
  }
  CHECK_REFUSED(FileError, "not what save_packed writes", load<TinyGranite>(std::span(memory.data(), 100)));
  CHECK_REFUSED(FileError, "cut short at 0", load<TinyGranite>(std::span<const std::byte>()));
}

TEST_CASE("any layer packs, with its settings, and so do GGUF's formats") {
  const ScratchFolder folder;
  using Network = Stack<Linear<13, 24>, Attention<24, Heads{3, 3, 8}>, FFN<24, 33>>;
  Network network;
  CHECK_REFUSED(InputError, "is not set", save_packed(network, folder.path() / "network"));
  seed(network, 1);
  network.get<1>().mask.window = 3;
  save_packed(network, folder.path() / "network");
  Tensor<float, dynamic, 13> rows(9);
  std::ranges::copy(noise(rows.size(), 1), rows.begin());
  CHECK(same_bits(run(load<Network>(folder.path() / "network"), rows), run(network, rows)));
  CHECK_REFUSED(UnsupportedError, "its author's own type", model_type(folder.path() / "network"));
  CHECK_REFUSED(MismatchError, "load takes only a Decoder", load<Network>(checkpoint("llama")));

  const auto mixed = load<MixedLlama>(gguf("mixed.gguf"));
  save_packed(mixed, folder.path() / "mixed");
  CHECK(same_logits(load<MixedLlama>(folder.path() / "mixed"), mixed));
}

TEST_CASE("a packed layer does not load as one that has the same weights and computes otherwise") {
  const ScratchFolder folder;
  const auto packed = [&](auto layer) {
    seed(layer, 1);
    save_packed(layer, folder.path() / "layer");
    return folder.path() / "layer";
  };
  CHECK_REFUSED(MismatchError, "activation is 0", load<FFN<4, 8>>(packed(FFN<4, 8, Activation::gelu>())));
  CHECK_REFUSED(MismatchError, "the user's own", load<Stack<Linear<4, 4>>>(packed(Stack<Derived>())));
  CHECK_REFUSED(MismatchError, "has no setting gain", load<Derived>(packed(Tuned())));
}

// These files were written by the `pack` program at format version 1, and are never written again.
TEST_CASE("files of version 1 open") {
  const fs::path folder = fs::path(GATEFOLD_FIXTURES) / "packed";
  const auto mixed = load<MixedLlama>(gguf("mixed.gguf"));
  CHECK(same_logits(load<MixedLlama>(folder / "mixed-1.packed"), mixed));

  const auto exact = load<TinyGranite>(checkpoint("granitemoe"));
  const auto stored = load<TinyGranite>(folder / "granitemoe-q4-1.packed");
  for (const ParameterInfo& parameter : list_parameters(stored)) {
    if (!parameter.format) continue;
    const double step = detail::is_quantized(*parameter.format) ? 1.0 / detail::coding_of(*parameter.format).zero : 0;
    CHECK(error_of(get_parameter(stored, parameter.name), get_parameter(exact, parameter.name)) <= step);
  }
  CHECK(same_logits(load<TinyGranite>(folder / "granitemoe-q4-1.packed", {.weights = Format::q4}), stored));
  CHECK(list_parameters(stored).front().format == Format::q6_32);
  CHECK(stored.layers[1].attention.scale == exact.layers[1].attention.scale);
}

TEST_CASE_FIXTURE(PackedGranite, "a cancelled save leaves the old file") {
  const std::string before = detail::read_file(file);
  std::stop_source source;
  const PackOptions options{.progress = [&](std::size_t, std::size_t) { source.request_stop(); },
                            .stop = source.get_token()};
  CHECK_THROWS_AS(save_packed(load<TinyMixtral>(checkpoint("mixtral")), file, options), Cancelled);
  CHECK(detail::read_file(file) == before);
  CHECK(std::distance(fs::directory_iterator(path()), {}) == 1);
}

TEST_CASE_FIXTURE(PackedGranite, "a packed file that does not fit, or is damaged, is refused with the cause") {
  CHECK_REFUSED(MismatchError, "using Model = gatefold::", load<TinyLlama>(file));
  replace("GATEFOLD", "GATEFOLD\x03");
  CHECK_REFUSED(UnsupportedError, "format version 3", load_tiny(file));
  replace("q6_256", "q7_256");
  CHECK_REFUSED(UnsupportedError, "unknown format", load_tiny(file));
  replace("q6_256", "q8_256");
  CHECK_REFUSED(FileError, "an extent that does not fit", load_tiny(file));
  replace("[331,40]", "[331,41]");
  CHECK_REFUSED(MismatchError, "embedding.weight has the shape (331, 40)", load_tiny(file));
  replace(R"("settings")", R"("sittings")");
  CHECK_REFUSED(FileError, "no valid", load_tiny(file));
  for (std::uintmax_t size = fs::file_size(file) - 1; size > 8; size /= 3) {
    fs::resize_file(file, size);
    CHECK_REFUSED(FileError, "cut short", load_tiny(file));
  }
}
