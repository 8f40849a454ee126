// `open`, types with dynamic sizes, and a family that the library does not know.
#include <doctest/doctest.h>

#include <gatefold/analysis.hpp>
#include <gatefold/family.hpp>
#include <gatefold/offload.hpp>

#include "support/families.hpp"
#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

const std::vector<Token> some_ids{1, 7, 3, 9, 4, 4, 8};

Tensor<float, dynamic, dynamic> results_of(const AnyModel& model) {
  Session session{model, {.context = 16, .threads = 1}};
  if (session.takes_source()) session.set_source(some_ids);
  return session.forward_all(some_ids);
}

/// Llama, with the logits scaled by a key of its own and the FFN under another name.
Family scaled_llama() {
  return {.name = "scaled_llama",
          .defaults = {families::decoder_defaults, R"({"logit_scale": 1.0})"},
          .settings = {{"logit_scale", "logit_divisor"}},
          .describe = [](const FamilyConfig& keys) {
            families::DecoderConfig config(keys);
            config.read_heads();
            return families::describe_decoder(config,
                                              {.names = {{"layers.*.ffn.{gate,up}", "model.layers.*.mlp.fused"}}});
          }};
}

}  // namespace

TEST_CASE("open gives the typed model's bits, from every family's folder, GGUF file and packed file") {
  const ScratchFolder folder;
  std::size_t opened = 0;
  const auto compare = [&](const std::filesystem::path& path, auto load_typed) {
    CAPTURE(path);
    for (const LoadOptions& options : {LoadOptions(), LoadOptions{.weights = Format::q8}}) {
      const AnyModel typed = load_typed(path, options);
      const AnyModel any = open(path, options);
      CHECK(same_bits(results_of(any), results_of(typed)));
      CHECK(any.info.config == typed.info.config);
      CHECK(memory_needed(path, options, {.context = 16}).weights == memory_needed(typed, {.context = 16}).weights);
      save_packed(typed, folder.path() / "typed");
      save_packed(any, folder.path() / "opened");
      CHECK(detail::read_file(folder.path() / "typed") == detail::read_file(folder.path() / "opened"));
      CHECK(same_bits(results_of(open(folder.path() / "typed")), results_of(typed)));
    }
    ++opened;
  };
  for (const auto& entry : std::filesystem::directory_iterator(family(""))) {
    const auto load_typed = [&](const auto& path, const LoadOptions& options) {
      return load_family(path, options, entry.path());
    };
    compare(entry.path(), load_typed);
    if (exists(entry.path() / "model.gguf") && !entry.path().string().ends_with("xlm_roberta"))
      compare(entry.path() / "model.gguf", load_typed);
  }
  for (const auto& entry : std::filesystem::directory_iterator(checkpoint(""))) compare(entry.path(), load_tiny);
  for (const char* name : {"llama.gguf", "mixtral.gguf", "granitemoe-00001-of-00003.gguf"})
    compare(gguf(name), load_tiny);
  CHECK(opened >= 36);
}

TEST_CASE("an opened model streams its experts, is saved, and is studied as a typed one is") {
  const ScratchFolder folder;
  const AnyModel typed = load_tiny(checkpoint("granitemoe"), as_f32());
  const AnyModel any = open(checkpoint("granitemoe"), as_f32());
  save(any, folder.path() / "saved");
  CHECK(same_bits(results_of(open(folder.path() / "saved", as_f32())), results_of(typed)));
  save_packed(any, folder.path() / "packed");
  CHECK(same_bits(results_of(open(folder.path() / "packed", {.experts = streamed({.memory = 1 << 16})})),
                  results_of(typed)));
  const NoiseOptions noise{.sigmas = {0.1}, .samples = 2};
  CHECK(to_json(measure_stability(any, some_ids, noise)) == to_json(measure_stability(typed, some_ids, noise)));

  Session session{typed};
  session.forward(some_ids);
  save_session(session, folder.path() / "session");
  Session later{any};
  load_session(later, folder.path() / "session");
  CHECK(same_bits(later.forward({5}), session.forward({5})));
}

TEST_CASE("a type takes the sizes that it leaves dynamic from the checkpoint, and insists on the others") {
  constexpr DecoderShape shape = [] {
    DecoderShape open_sizes = sparse_shape(true);
    open_sizes.vocabulary = open_sizes.layers = open_sizes.top_k = dynamic;
    return open_sizes;
  }();
  using Model = GraniteMoe<shape>;
  const AnyModel model(load<Model>(checkpoint("granitemoe")));
  CHECK(model.vocabulary() == 331);
  CHECK(same_bits(results_of(model), results_of(open(checkpoint("granitemoe")))));
  const EditedCheckpoint wider("granitemoe", R"({"hidden_size": 80})");
  const std::string message = message_of<MismatchError>([&] { load<Model>(wider.path()); });
  CHECK(message.find("embedding.width is 40 in the type, but 80 in the checkpoint") != std::string::npos);
  CHECK(message.find('\n') == std::string::npos);
}

TEST_CASE("a dynamic number of layers follows a static pattern of dense ones") {
  using Layers = decltype(Qwen3Moe<DecoderShape{.vocabulary = 8,
                                                .width = 8,
                                                .layers = dynamic,
                                                .heads = {1, 1, 8},
                                                .hidden = 8,
                                                .experts = 2,
                                                .top_k = 1,
                                                .dense_layers = {0},
                                                .dense_hidden = 8}>::layers);
  static_assert(std::remove_cvref_t<decltype(std::declval<Layers>().get<0>())>::depth == 1);
  CHECK(std::remove_cvref_t<decltype(std::declval<Layers>().get<1>())>::depth == dynamic);
}

TEST_CASE("a config that would take much memory to describe is refused at once") {
  for (const char* patch :
       {R"({"hidden_size": 2000000000})", R"({"num_local_experts": 2000000000})", R"({"head_dim": 2000000000})"})
    CHECK_REFUSED(FileError, "the limit is", open(EditedCheckpoint("granitemoe", patch).path()));
}

TEST_CASE("open, load and save find a family of the user's") {
  TinyLlama model;
  seed(model, 1);
  const ScratchFolder folder;
  save(model, folder.path(), {.names = {{"layers.*.ffn.{gate,up}", "model.layers.*.mlp.fused"}}});
  Json config = detail::read_json(folder.path() / "config.json");
  config.update(Json::parse(R"({"model_type": "scaled_llama", "logit_scale": 4})"));
  save_text(config.dump(), folder.path() / "config.json");
  model.logit_divisor = 4;
  const auto expected = run(model, some_ids);

  CHECK_REFUSED(UnsupportedError, "scaled_llama", open(folder.path()));
  for (const char* typo : {"logits_divisor", "layer.*.residual_scale", "layers.*.attention.scales"}) {
    Family wrong = scaled_llama();
    wrong.settings[0].setting = typo;
    CHECK_REFUSED(InputError, "which its model lacks", open(folder.path(), {.families = {wrong}}));
  }
  Family without_default = scaled_llama();
  without_default.biases = {families::attention_bias()};
  CHECK_REFUSED(InputError, "no default for", open(folder.path(), {.families = {without_default}}));

  const LoadOptions options{.families = {scaled_llama()}};
  const AnyModel opened = open(folder.path(), options);
  CHECK(same_bits(results_of(opened), expected));
  CHECK(same_bits(run(load<TinyLlama>(folder.path(), options), some_ids), expected));
  save(opened, folder.path() / "again", {.families = options.families});
  CHECK(same_bits(results_of(open(folder.path() / "again", options)), expected));
  save_packed(opened, folder.path() / "packed");
  CHECK(same_bits(results_of(open(folder.path() / "packed", options)), expected));
}
