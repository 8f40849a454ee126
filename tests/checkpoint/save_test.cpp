// Saving models, and plain state_dicts in both directions.
#include <doctest/doctest.h>

#include <gatefold/io/tensor_files.hpp>
#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

using Block = PreNormBlock<RMSNorm<24>, Attention<24, Heads{3, 3, 8}, Causal, NoPositions>,
                           MoE<TopKRouter<24, 4, 2>, FFN<24, 20>>>;
using Network = Stack<Linear<13, 24>, Repeat<2, Block>, Linear<24, 5>>;

std::filesystem::path network_file(const std::string& name) {
  return std::filesystem::path(GATEFOLD_FIXTURES) / "network" / (name + ".safetensors");
}

std::vector<TensorName> pytorch_names() {
  std::vector<TensorName> names{
      {"*.attention_norm", "blocks.*.norm1"},
      {"*.attention.query.weight", "blocks.*.attn.in_proj_weight"},
      {"*.attention.key.weight", "blocks.*.attn.in_proj_weight", 24},
      {"*.attention.value.weight", "blocks.*.attn.in_proj_weight", 48},
      {"*.attention.query.bias", "blocks.*.attn.in_proj_bias"},
      {"*.attention.key.bias", "blocks.*.attn.in_proj_bias", 24},
      {"*.attention.value.bias", "blocks.*.attn.in_proj_bias", 48},
      {"*.attention.output", "blocks.*.attn.out_proj"},
      {"*.ffn_norm", "blocks.*.norm2"},
      {"*.ffn.router", "blocks.*.moe.gate"},
      {"*.ffn.experts.*.up", "blocks.*.moe.experts.*.0"},
      {"*.ffn.experts.*.down", "blocks.*.moe.experts.*.2"},
  };
  for (TensorName& name : names) name.first_layer = 1;
  names.insert(names.end(), {{"0", "input"}, {"3", "output"}});
  return names;
}

Network configured() {
  Network network;
  for (Block& block : network.get<1>()) {
    block.attention_norm.epsilon = block.ffn_norm.epsilon = 1e-5;
    block.attention.mask.window = 9;
    block.ffn.router.renormalize = false;
  }
  return network;
}

/// Fed a row at a time, as on a real-time thread.
double error_against_pytorch(const Network& network) {
  const auto input = load_tensor<80, 13>(network_file("reference"), "input");
  Tensor<float, 80, 5> output;
  Session session{network, {.chunk = 1, .threads = 1}};
  for (std::size_t row = 0; row < 80; ++row) session.forward_into(input.slice(row, 1), output.slice(row, 1));
  return error_of(output, load_tensor<80, 5>(network_file("reference"), "output"));
}

}  // namespace

TEST_CASE("a PyTorch state_dict loads through a map of names, and saves through it or without") {
  Network network = configured();
  load_weights(network, network_file("weights"), {.names = pytorch_names()});
  CHECK(error_against_pytorch(network) < f32_error);

  const ScratchFolder folder;
  for (const auto& names : {pytorch_names(), std::vector<TensorName>()}) {
    save_weights(network, folder.path() / "saved", {.names = names});
    Network again = configured();
    load_weights(again, folder.path() / "saved", {.names = names});
    CHECK(error_against_pytorch(again) < f32_error);
  }
}

TEST_CASE("a map of names that does not fit is refused, and the layer stays as it was") {
  Network network = configured();
  load_weights(network, network_file("weights"), {.names = pytorch_names()});
  const auto load_with = [&](std::size_t index, const TensorName& name) {
    std::vector<TensorName> names = pytorch_names();
    names[index] = name;
    load_weights(network, network_file("weights"), {.weights = Format::q8, .names = names});
  };
  CHECK_REFUSED(MismatchError, "the tensor blocks.0.norm.weight is missing",
                load_with(0, {"*.attention_norm", "blocks.*.norm", 0, 1}));
  CHECK_REFUSED(MismatchError, "expected the shape (73, 24), found (72, 24)",
                load_with(3, {"*.attention.value.weight", "blocks.*.attn.in_proj_weight", 49, 1}));
  CHECK_REFUSED(MismatchError, "no parameter takes the tensor blocks.0.norm1.weight",
                load_with(0, {"*.attention_norm", "blocks.*.norm2", 0, 1}));
  CHECK_REFUSED(MismatchError, "check each first_row",
                load_with(2, {"*.attention.key.weight", "blocks.*.attn.in_proj_weight", 0, 1}));
  CHECK_REFUSED(MismatchError, "\"*.attention_nrom\"", load_with(0, {"*.attention_nrom", "blocks.*.norm1", 0, 1}));
  CHECK(error_against_pytorch(network) < f32_error);

  Linear<13, 24> first;
  load_weights(first, network_file("weights"), {.names = {{"", "input"}}, .ignore = {"blocks.*", "output"}});
  CHECK(get_parameter(first, "bias") == get_parameter(network, "0.bias"));

  const ScratchFolder folder;
  CHECK_REFUSED(MismatchError, "a gap or an overlap",
                save_weights(first, folder.path() / "gap", {.names = {{"bias", "b", 1}}}));
  CHECK_REFUSED(MismatchError, "the tensor x is missing", load_tensor<1>(network_file("weights"), "x"));
  CHECK_REFUSED(MismatchError, "expected the shape (?, 3), found (24, 13)",
                load_tensor<dynamic, 3>(network_file("weights"), "input.weight"));
}

TEST_CASE("a saved model loads again with the same bits, under the checkpoint's own names") {
  for (const char* name : {"llama", "llama_linear", "llama_tied", "mixtral", "granitemoe"}) {
    INFO(std::string(name));
    const AnyModel model = load_tiny(checkpoint(name));
    const ScratchFolder folder;
    save(model, folder.path() / "new folder");
    const AnyModel again = load_tiny(folder.path() / "new folder");
    CHECK(same_bits(run(again, reference_tokens(name)), run(model, reference_tokens(name))));
    CHECK(again.info.family == model.info.family);
    CHECK(again.info.end_tokens == model.info.end_tokens);

    const detail::TensorFiles original(checkpoint(name));
    const detail::TensorFiles saved(folder.path() / "new folder");
    CHECK(std::ranges::equal(original.tensors(), saved.tensors(), [&](const auto& a, const auto& b) {
      return a.first == b.first && a.second.shape == b.second.shape &&
             (a.second.element == b.second.element || a.second.shape.size() == 1);
    }));
  }
}

TEST_CASE("a model that was not loaded saves as the first family that can express it") {
  TinyGranite model;
  seed(model, 1, Format::q8);
  const ScratchFolder folder;
  save(model, folder.path());
  CHECK(load_tiny(folder.path()).info.family == "mixtral");
  model.embedding.scale = 3;
  save(model, folder.path());
  const auto again = load<TinyGranite>(folder.path());
  CHECK(again.info.family == "granitemoe");

  model.layers[1].ffn.router.renormalize = false;
  CHECK_REFUSED(UnsupportedError, "as granitemoe, layers.1.ffn.router.renormalize cannot be 0",
                save(model, folder.path()));
  model.layers[1].ffn.router.renormalize = true;
  convert(model, Format::f32);
  CHECK(same_bits(run(again, {1, 2, 3}), run(model, {1, 2, 3})));
}

TEST_CASE("a Llama whose heads do not divide its width saves as a Mistral, which transformers 5 takes") {
  Llama<DecoderShape{.vocabulary = 9, .width = 20, .layers = 1, .heads = {3, 3, 8}, .hidden = 8}> model;
  seed(model, 1);
  const ScratchFolder folder;
  save(model, folder.path());
  CHECK(detail::read_json(folder.path() / "config.json")["model_type"].get<std::string>() == "mistral");
}

TEST_CASE("a cancelled save leaves the folder as it was") {
  const EditedCheckpoint folder("llama_tied");
  const auto files = [&] { return std::ranges::distance(std::filesystem::directory_iterator(folder.path())); };
  const auto before = files();
  std::stop_source source;
  const SaveOptions options{.progress = [&](std::size_t, std::size_t) { source.request_stop(); },
                            .stop = source.get_token()};
  CHECK_THROWS_AS(save(load_tiny(checkpoint("mixtral")), folder.path(), options), Cancelled);
  CHECK(files() == before);
  CHECK(load_tiny(folder.path()).as<TinyTiedLlama>() != nullptr);
}
