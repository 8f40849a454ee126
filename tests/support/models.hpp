// The types of the tiny checkpoints, and their references.
#pragma once

#include <filesystem>
#include <fstream>
#include <gatefold/family.hpp>
#include <gatefold/io.hpp>
#include <string>
#include <vector>

#include "scratch.hpp"

namespace gatefold::test {

inline constexpr DecoderShape dense_shape{
    .vocabulary = 331, .width = 72, .layers = 2, .heads = {.query = 4, .kv = 2, .width = 20}, .hidden = 104};

constexpr DecoderShape sparse_shape(bool tied) {
  return {.vocabulary = 331,
          .width = 40,
          .layers = 2,
          .heads = {.query = 4, .kv = 2, .width = 10},
          .hidden = 24,
          .experts = 5,
          .top_k = 2,
          .tied = tied};
}

using TinyLlama = Llama<dense_shape>;
using TinyTiedLlama = Llama<DecoderShape{.vocabulary = 331,
                                         .width = 32,
                                         .layers = 2,
                                         .heads = {.query = 4, .kv = 1, .width = 8},
                                         .hidden = 40,
                                         .tied = true}>;
using TinyMixtral = Mixtral<sparse_shape(false)>;
using TinyGranite = GraniteMoe<sparse_shape(true)>;

using MixedLlama = Llama<DecoderShape{.vocabulary = 331,
                                      .width = 512,
                                      .layers = 2,
                                      .heads = {.query = 2, .kv = 1, .width = 16},
                                      .hidden = 32,
                                      .tied = true}>;

inline std::filesystem::path gguf(const std::string& name) {
  return std::filesystem::path(GATEFOLD_FIXTURES) / "gguf" / name;
}

inline std::filesystem::path checkpoint(const std::filesystem::path& name) {
  return std::filesystem::path(GATEFOLD_FIXTURES) / "checkpoints" / name;
}

/// Some paths round the inputs of bf16 weights, so a comparison with the references loads f32.
inline LoadOptions as_f32() { return {.weights = Format::f32}; }

/// Loads any of the tiny checkpoints. It is compiled once, in models.cpp.
AnyModel load_tiny(const std::filesystem::path& folder, const LoadOptions& options = {});

/// `which` is "ids" or "greedy".
inline std::vector<Token> reference_tokens(const std::string& name, const std::string& which = "ids") {
  std::vector<Token> tokens;
  for (const float id : load_tensor<dynamic>(checkpoint(name) / "reference.safetensors", which)) {
    tokens.push_back(static_cast<Token>(id));
  }
  return tokens;
}

inline Tensor<float, dynamic, dynamic> reference_logits(const std::string& name) {
  return load_tensor<dynamic, dynamic>(checkpoint(name) / "reference.safetensors", "logits");
}

/// A copy of a checkpoint that a test may change.
class EditedCheckpoint : public ScratchFolder {
 public:
  /// `name` may be a full path. `patch` is merged into config.json: a null removes a key.
  explicit EditedCheckpoint(const std::filesystem::path& name, const std::string& patch = "{}") {
    std::filesystem::copy(checkpoint(name), path());
    detail::Json config = detail::read_json(path() / "config.json");
    config.merge_patch(detail::Json::parse(patch));
    write("config.json", config.dump());
  }

  void write(const std::string& file, const std::string& text) const {
    std::ofstream(path() / file, std::ios::binary) << text;
  }
};

}  // namespace gatefold::test
