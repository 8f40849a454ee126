// The tiny checkpoints of fixtures/families, and their references.
#pragma once

#include <filesystem>
#include <gatefold/io.hpp>
#include <string>
#include <vector>

namespace gatefold::test {

inline std::filesystem::path family(const std::string& name) {
  return std::filesystem::path(GATEFOLD_FIXTURES) / "families" / name;
}

/// Of "bert_heads".
inline constexpr EncoderShape bert_shape{
    .vocabulary = 331, .width = 24, .layers = 2, .heads = {2, 2, 12}, .hidden = 40, .positions = 80, .token_types = 3};
using MaskedBert = Bert<bert_shape, MaskedLMHead<331, 24>>;

/// Into the type that the generator wrote for this checkpoint, or for one `like` it. It is compiled once, in
/// families.cpp.
AnyModel load_family(const std::filesystem::path& path, const LoadOptions& options = {.weights = Format::f32},
                     const std::filesystem::path& like = {});

struct Reference {
  std::string name;

  template <class T = Token>
  [[nodiscard]] std::vector<T> list(const std::string& which) const {
    std::vector<T> values;
    for (const float value : load_tensor<dynamic>(file(), which)) values.push_back(static_cast<T>(value));
    return values;
  }

  [[nodiscard]] Tensor<float, dynamic, dynamic> rows(const std::string& which) const {
    return load_tensor<dynamic, dynamic>(file(), which);
  }

  [[nodiscard]] std::filesystem::path file() const { return family(name) / "reference.safetensors"; }
};

}  // namespace gatefold::test
