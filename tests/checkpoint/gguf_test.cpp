// GGUF files that llama.cpp's tools wrote, against transformers and the `gguf` package, and what is refused.
#include <doctest/doctest.h>

#include <bit>
#include <gatefold/checkpoint/gguf/generation.hpp>
#include <set>

#include "support/file_bytes.hpp"
#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;
namespace fs = std::filesystem;

namespace {

/// A copy of llama.gguf with other bytes, `skip` bytes after the end of the first `mark`.
class PatchedGguf : ScratchFolder {
 public:
  PatchedGguf(std::string_view mark, std::size_t skip, std::string_view replacement) {
    std::string bytes = detail::read_file(gguf("llama.gguf"));
    REQUIRE(bytes.find(mark) != std::string::npos);
    bytes.replace(bytes.find(mark) + mark.size() + skip, replacement.size(), replacement);
    std::ofstream(file(), std::ios::binary) << bytes;
  }

  [[nodiscard]] fs::path file() const { return path() / "model.gguf"; }
};

}  // namespace

TEST_CASE("a converted file has the checkpoint's type, and gives transformers' logits") {
  for (const auto& [name, file] : {std::pair{"llama", "llama.gguf"},
                                   {"mixtral", "mixtral.gguf"},
                                   {"granitemoe", "granitemoe-00001-of-00003.gguf"},
                                   {"granitemoe", "granitemoe-00003-of-00003.gguf"}}) {
    INFO(std::string(file));
    CHECK(model_type(gguf(file)) == model_type(checkpoint(name)));
    std::vector<Token> ids = reference_tokens(name);
    if (name == std::string("mixtral")) ids.resize(24);  // the converter drops its window
    const AnyModel model = load_tiny(gguf(file), as_f32());
    CHECK(error_of(Session(model).forward_all(ids), reference_logits(name).slice(0, ids.size())) < 1e-4);
  }
  CHECK(std::ranges::count(load_tiny(gguf("llama.gguf")).info.end_tokens, 2) == 1);
}

TEST_CASE("every tensor type keeps its format, and has the values that the gguf package reads") {
  const detail::Json reference = detail::read_json(gguf("reference.json"))["mixed"];
  const auto model = load<MixedLlama>(gguf("mixed.gguf"));
  std::set<Format> formats;
  for (const ParameterInfo& parameter : list_parameters(model)) {
    if (!parameter.format) continue;
    formats.insert(*parameter.format);
    if (parameter.shape.size() != 2) continue;
    INFO(parameter.name);
    const detail::Json& expected = reference["matrices"].at(parameter.name);
    CHECK(name_of(*parameter.format) == expected["format"].get<std::string>());
    std::uint64_t checksum = 0;
    for (std::uint64_t place = 0; const float value : get_parameter(model, parameter.name)) {
      checksum += ++place * std::bit_cast<std::uint32_t>(value + 0.0F);
    }
    CHECK(checksum == expected["checksum"].get<std::uint64_t>());
  }
  CHECK(formats.size() == 16);  // quantized_test.cpp has the other types

  const auto ids = reference["ids"].get<std::vector<Token>>();
  const auto logits = reference["logits"].get<Doubles>();
  const auto wide = load<MixedLlama>(gguf("mixed.gguf"), as_f32());
  CHECK(error_of(Session(wide).forward(ids), logits) < 1e-4);
  for (const std::string_view path : simd_paths()) {
    Session session(model, {.threads = 3, .simd = std::string(path)});
    const auto at_once = session.forward(ids);
    CHECK(error_of(at_once, logits) < 0.03);  // inputs are rounded to bytes, in fifteen products
    session.rewind(1);
    CHECK(same_bits(session.forward({ids.back()}), at_once));
  }
  CHECK(memory_needed<MixedLlama>(gguf("mixed.gguf")).weights == memory_needed(model).weights);
  CHECK_REFUSED(UnsupportedError, "cannot be converted to q4_k",
                load_tiny(checkpoint("llama"), {.weights = Format::q4_k}));
}

TEST_CASE("a model from GGUF saves as a folder with the same logits") {
  const auto model = load<TinyLlama>(gguf("llama.gguf"));
  const ScratchFolder folder;
  save(model, folder.path());
  CHECK(error_of(run(load<TinyLlama>(folder.path(), as_f32()), reference_tokens("llama")), reference_logits("llama")) <
        1e-4);
}

TEST_CASE("what a GGUF file holds and we lack is refused by name") {
  using namespace std::string_view_literals;
  // A tensor's name is followed by its rank, its extents and its type; a key by its value's type.
  CHECK_REFUSED(UnsupportedError, "Q8_K", load_tiny(PatchedGguf("blk.1.ffn_up.weight", 20, "\x0f").file()));
  CHECK_REFUSED(UnsupportedError, "of the type 99", load_tiny(PatchedGguf("blk.1.ffn_up.weight", 20, "c").file()));
  CHECK_REFUSED(UnsupportedError, "\"mamba\"", load_tiny(PatchedGguf("general.architecture", 12, "mamba").file()));
  CHECK_REFUSED(UnsupportedError, "llama.vocab_sizf", load_tiny(PatchedGguf("llama.vocab_siz", 0, "f").file()));
  CHECK_REFUSED(UnsupportedError, "dimension_count is 8", load_tiny(PatchedGguf("dimension_count", 4, "\x08").file()));
  CHECK_REFUSED(UnsupportedError, "GGUF version 1", load_tiny(PatchedGguf("GGUF", 0, "\x01").file()));
  CHECK_REFUSED(UnsupportedError, "little-endian", load_tiny(PatchedGguf("GGUF", 0, "\0\0\0\3"sv).file()));
}

TEST_CASE("the keys that newer converters write are refused if they change the results, and only then") {
  const ScratchFolder folder;
  const auto with = [&](const std::vector<std::string>& keys) {
    std::ofstream(folder.path() / "a.gguf", std::ios::binary)
        << with_keys(detail::read_file(gguf("mixtral.gguf")), keys);
    return load<TinyMixtral>(folder.path() / "a.gguf");
  };
  CHECK_REFUSED(UnsupportedError, "prism.hadamard.version", with({gguf_key("prism.hadamard.version", 1)}));
  CHECK_REFUSED(UnsupportedError, "--fuse-qkv", load_tiny(PatchedGguf("blk.1.attn_", 0, "qkv.bi").file()));
  CHECK(with({gguf_key("llama.pooling_type", 3), gguf_key("general.sampling.top_k", -1)}).info.generation_config ==
        R"({"do_sample":true,"top_k":0})");

  const auto magnitude = [&](float factor) {
    return with({gguf_key("llama.rope.scaling.type", "yarn"), gguf_key("llama.rope.scaling.factor", 4),
                 with_length("llama.rope.scaling.yarn_attn_factor") + bytes_of(6U) + bytes_of(factor)})
        .layers[0]
        .attention.positions.magnitude;
  };
  CHECK(magnitude(1.25F) == 1.25);
  CHECK(magnitude(0.878F) == doctest::Approx(1 + 0.1 * std::log(4)));
}

TEST_CASE("end tokens are known by their text, as in llama.cpp") {
  const auto ends = [](const char* pieces) {
    return detail::gguf_end_tokens({{{"tokenizer.ggml.tokens", detail::Json::parse(pieces)}}, ""});
  };
  CHECK(ends(R"(["a", "<|end|>", "<|file_sep|>"])") == std::set{1, 2});
  CHECK(ends(R"(["<|turn>", "<turn|>", "<|tool_response>"])") == std::set{1, 2});
  CHECK(ends(R"(["<|return|>", "<|end|>", "<|call|>"])") == std::set{0, 2});
}

TEST_CASE("a damaged GGUF file is refused with the cause") {
  CHECK_REFUSED(FileError, "the limit leaves room for", load_tiny(PatchedGguf("GGUF", 9, "\x01").file()));
  CHECK_REFUSED(FileError, "cut short", load_tiny(PatchedGguf("GGUF", 26, "\x01").file()));
  CHECK_REFUSED(FileError, "unknown type 13", load_tiny(PatchedGguf("general.architecture", 0, "\x0d").file()));
  CHECK_REFUSED(FileError, "of rank 5", load_tiny(PatchedGguf("blk.1.ffn_up.weight", 0, "\x05").file()));
  CHECK_REFUSED(FileError, "Q8_0 has blocks of 32", load_tiny(PatchedGguf("blk.1.ffn_up.weight", 20, "\x08").file()));
  CHECK_REFUSED(FileError, "overlaps", load_tiny(PatchedGguf("blk.1.ffn_up.weight", 25, std::string(3, '\0')).file()));
  CHECK_REFUSED(FileError, "no multiple of 32", load_tiny(PatchedGguf("blk.1.ffn_up.weight", 24, "\xff").file()));
  CHECK_REFUSED(MismatchError, "blk.1.ffn_up.weight is missing",
                load_tiny(PatchedGguf("blk.1.ffn_up.w", 0, "x").file()));

  const PatchedGguf whole("GGUF", 0, "");
  for (std::uintmax_t size = fs::file_size(whole.file()) - 33; size > 4; size = size * 2 / 3) {
    fs::resize_file(whole.file(), size);
    CHECK_REFUSED(FileError, "cut short", load_tiny(whole.file()));
  }
}

TEST_CASE("a failed download, or GGUF in the wrong place, is named as that") {
  const ScratchFolder folder;
  const fs::path file = folder.path() / "model.gguf";
  std::ofstream(file) << "";
  CHECK_REFUSED(FileError, "it is empty", load_tiny(file));
  std::ofstream(file) << "<!DOCTYPE html>";
  CHECK_REFUSED(FileError, "starts with <!DOCTYPE", load_tiny(file));
  CHECK_REFUSED(FileError, "name the file itself", load_tiny(folder.path()));
  CHECK_REFUSED(FileError, "the path is empty", load_tiny(""));
  CHECK_REFUSED(FileError, "`load` opens it", load_tensor<dynamic>(gguf("llama.gguf"), "output_norm.weight"));
  const std::string bytes = detail::read_file(gguf("llama.gguf"));
  CHECK_REFUSED(FileError, "only from a path", load<TinyLlama>(std::as_bytes(std::span(bytes))));
  CHECK_REFUSED(UnsupportedError, "to q4_0", memory_needed<TinyLlama>(gguf("llama.gguf"), {.weights = Format::q4_0}));
}

TEST_CASE("a split model names the part that is missing or misnamed") {
  const ScratchFolder folder;
  const auto part = [&](int number) {
    return folder.path() / detail::concat("my model-0000", number, "-of-00003.gguf");
  };
  fs::copy(gguf("granitemoe-00001-of-00003.gguf"), part(1));
  CHECK_REFUSED(FileError, "my model-00002-of-00003.gguf", load_tiny(part(1)));
  fs::copy(gguf("granitemoe-00003-of-00003.gguf"), part(2));
  CHECK_REFUSED(FileError, "is not the part that its name says", load_tiny(part(1)));
  fs::rename(part(1), folder.path() / "model.gguf");
  CHECK_REFUSED(FileError, "its name does not end in -00001-of-00003.gguf", load_tiny(folder.path() / "model.gguf"));
}
