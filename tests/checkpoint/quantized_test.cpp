// FP8 and NVFP4 checkpoints, and GGUF's smallest types, against the values that PyTorch and the `gguf` package read.
#include <doctest/doctest.h>

#include <bit>
#include <gatefold/io/json.hpp>

#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;
namespace fs = std::filesystem;

namespace {

fs::path quantized(const std::string& name) { return fs::path(GATEFOLD_FIXTURES) / "quantized" / name; }

std::optional<Format> format_in(const AnyModel& model, const std::string& name) {
  for (const ParameterInfo& parameter : list_parameters(model)) {
    if (parameter.name == name) return parameter.format;
  }
  return std::nullopt;
}

Tensor<float, dynamic, dynamic> logits_of(const AnyModel& model) { return Session(model).forward_all({1, 3, 0, 2}); }

}  // namespace

TEST_CASE("the IQ, ternary and NVFP4 types keep their format and size, and have the values of the gguf package") {
  const AnyModel model = open(quantized("types.gguf"));
  const AnyModel wide = open(quantized("types.gguf"), as_f32());
  const Json reference = detail::read_json(quantized("types.json"));
  REQUIRE(reference.size() == 10);
  for (const auto& item : reference.items()) {
    INFO(item.key());
    const Format format = parse_format(item.value()["format"].get<std::string>());
    CHECK(format_in(model, item.key()) == format);
    const auto values = get_parameter(model, item.key());
    std::uint64_t checksum = 0;
    for (std::uint64_t place = 0; const float value : values)
      checksum += ++place * std::bit_cast<std::uint32_t>(value + 0.0F);
    CHECK(checksum == item.value()["checksum"].get<std::uint64_t>());
    CHECK(same_bits(values, get_parameter(wide, item.key())));
    for (const detail::GgufType& type : detail::gguf_types) {
      if (type.format == format)
        CHECK(detail::matrix_bytes(format, 32, 2048) * 100 <= 2048 / type.weights * 32 * type.bytes * 104);
    }
  }
  const ScratchFolder folder;
  save_packed(model, folder.path() / "packed");
  CHECK(same_bits(logits_of(open(folder.path() / "packed")), logits_of(model)));
}

TEST_CASE("FP8 and NVFP4 checkpoints have PyTorch's values, and stay near their size in memory") {
  for (const std::string name : {"fp8", "fp8_fused", "nvfp4", "nvfp4_packed"}) {
    INFO(name);
    const bool fp8 = name.starts_with("fp8");
    const AnyModel model = open(quantized(name));
    const AnyModel wide = open(quantized(name), as_f32());
    for (const char* matrix : {"layers.0.attention.output.weight", "layers.0.ffn.experts.1.up.weight"}) {
      const auto expected = load_tensor<dynamic, dynamic>(quantized(name) / "reference.safetensors", matrix);
      CHECK(error_of(get_parameter(wide, matrix), expected) <= (fp8 ? 0 : 3e-7));  // NVFP4 has two products to round
      CHECK(format_in(model, matrix) == (fp8 ? Format::q8_32 : Format::nvfp4));
      CHECK(error_of(get_parameter(model, matrix), expected) <= (fp8 ? 0x1p-8 : 3e-7));
    }
    CHECK(error_of(logits_of(model), logits_of(wide)) < 0.03);  // the inputs are rounded to 8 bits
  }
}

TEST_CASE("scales that do not fit, and other methods of quantisation, are refused by name") {
  const auto patched = [](const char* keys) {
    open(EditedCheckpoint(quantized("fp8"), detail::concat(R"({"quantization_config": )", keys, "}")).path());
  };
  CHECK_REFUSED(FileError, "or tile of 16 by 16", patched(R"({"weight_block_size": [16, 16]})"));
  CHECK_REFUSED(FileError, "or tile of 8 by 16",
                patched(R"({"config_groups": {"FP8": {"weights": {"block_structure": [8, 16]}}}})"));
  CHECK_NOTHROW(patched(R"({"quant_method": null, "quant_algo": "FP8"})"));
  CHECK_REFUSED(FileError, "weight_block_size", patched(R"({"weight_block_size": [0, 16]})"));
  CHECK_REFUSED(UnsupportedError, "e5m2", patched(R"({"fmt": "e5m2"})"));
  CHECK_REFUSED(UnsupportedError, "it has fp8", patched(R"({"quant_method": "gptq"})"));
}
