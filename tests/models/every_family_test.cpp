// What a session can do, it can do with each family: whatever state the layers keep, and wherever the experts are.
#include <doctest/doctest.h>

#include <gatefold/analysis.hpp>
#include <gatefold/offload.hpp>
#include <gatefold/text.hpp>

#include "support/edited_gguf.hpp"
#include "support/families.hpp"
#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

/// One of each kind of state, and of each way to use experts.
void for_each_kind(FunctionRef<void(const AnyModel&, const std::vector<Token>&)> body) {
  for (const char* name :
       {"qwen3_5_moe_fused", "lfm2_moe", "granitemoehybrid", "nemotron_h_moe", "gemma4", "gemma4_moe", "gpt2"}) {
    INFO(std::string(name));
    body(open(family(name), as_f32()), Reference{name}.list("ids"));
  }
}

}  // namespace

TEST_CASE("hybrids and Gemma give the same bits in a batch, a fork and a saved session") {
  for_each_kind([](const AnyModel& model, const std::vector<Token>& all) {
    const std::span ids(all);
    const auto whole = Session(model).forward_all(ids);
    Batch batch{model, {.session = {.threads = 2}}};
    Session first = batch.session();
    first.forward(ids.first(30));
    Session second = first.fork();
    second.forward(ids.subspan(30, 9));
    const auto both = batch.forward({{first, ids.subspan(30, 5)}, {second, ids.subspan(39, 2)}});
    CHECK(same_bits(both.slice(0, 1), whole.slice(34, 1)));
    CHECK(same_bits(both.slice(1, 1), whole.slice(40, 1)));

    const ScratchFolder folder;
    save_session(second, folder.path() / "session");
    Session later(model);
    load_session(later, folder.path() / "session");
    CHECK(same_bits(later.forward_all(ids.subspan(41)), whole.slice(41, 31)));
    later.rewind(60);
    CHECK(same_bits(later.forward_all(ids.subspan(12, 3)), whole.slice(12, 3)));
  });
}

TEST_CASE("drafts do not change what hybrids and Gemma generate") {
  for_each_kind([](const AnyModel& model, const std::vector<Token>& ids) {
    const auto answer = [&](const Drafter& drafter) {
      Session session(model);
      GenerateOptions options{.max_tokens = 30, .sampling = {.temperature = 0}, .end_tokens = std::vector<Token>()};
      options.drafter = drafter;
      options.draft_length = 3;
      return generate(session, std::span(ids).first(20), options);
    };
    const Generation plain = answer(nullptr);
    const Generation drafted = answer([&](const DraftContext& context) {
      const std::size_t next = context.tokens.size() - 20;
      return Draft{next < plain.tokens.size() && next % 5 != 0 ? plain.tokens[next] : 0, 1};
    });
    CHECK(drafted.tokens == plain.tokens);
    CHECK((drafted.accepted_tokens > 10 && drafted.accepted_tokens < drafted.drafted_tokens));
  });
}

TEST_CASE("hybrids and Gemma stream and prune their experts, and their routers can be studied") {
  for_each_kind([](const AnyModel& model, const std::vector<Token>& ids) {
    const detail::Inventory inventory = model.ref().inventory();
    if (inventory.moe_layers.empty()) return;
    const ScratchFolder folder;
    save_packed(model, folder.path() / "packed");
    const AnyModel streaming = open(folder.path() / "packed", {.experts = streamed({.memory = 1 << 15})});
    CHECK(same_bits(Session(streaming, {.chunk = 3}).forward_all(ids), Session(model).forward_all(ids)));

    std::vector<ExpertId> without;
    without.reserve(inventory.moe_layers.size());
    for (const detail::MoeLayer& moe : inventory.moe_layers) without.push_back({moe.layer, 1});
    save(model, folder.path() / "pruned", {.without_experts = without});
    CHECK(error_of(run(open(folder.path() / "pruned"), ids),
                   Session(model, {.masked_experts = without}).forward_all(ids)) < f32_error);

    const auto report = [&](double sigma) {
      return to_json(measure_stability(model, ids, {.sigmas = {sigma}, .samples = 1}));
    };
    CHECK(report(0.5) != report(1e-9));
  });
}

TEST_CASE(
    "a layer that shares a cache refuses one that it cannot read, and a study can begin after that cache's layer") {
  using Block =
      PreNormBlock<RMSNorm<8>, families::Gemma4Attention<8, Heads{2, 1, 4}, families::KeysAndValues::apart>, NoLayer>;
  using Sharing =
      PreNormBlock<RMSNorm<8>, families::Gemma4Attention<8, Heads{2, 1, 4}, families::KeysAndValues::shared>,
                   MoE<TopKRouter<8, 4, 2>, SwiGLU<8, 8>>>;
  Decoder<Embedding<10, 8>, Stack<Block, Sharing>, RMSNorm<8>> model;
  seed(model, 1);
  const std::vector<Token> ids{1, 5, 2, 7, 7, 3};
  CHECK_NOTHROW(measure_stability(model, ids, {.sigmas = {0.1}, .samples = 1, .from_layer = 1}));
  model.layers.get<1>().attention.mask.window = 3;
  CHECK_REFUSED(MismatchError, "the same key heads and window", Session(model));
  model.layers.get<1>().attention.mask.window = 0;
  model.layers.get<1>().attention.cache_layer = 1;
  CHECK_REFUSED(MismatchError, "must be earlier", Session(model));
}

TEST_CASE("a model whose mixers have GGUF's order of heads is not saved for transformers, but packs") {
  const AnyModel model = open(family("qwen3_5_moe_fused") / "model.gguf");
  const ScratchFolder folder;
  CHECK_REFUSED(UnsupportedError, "the order of a GGUF file", save(model, folder.path()));
  save_packed(model, folder.path() / "packed");
  CHECK(same_bits(run(open(folder.path() / "packed"), {4, 9, 1}), Session(model).forward_all({4, 9, 1})));
}

TEST_CASE("hybrids, Gemma, GPT-2 and RoBERTa refuse what they do not implement by name") {
  const auto patched = [](const char* name, const char* patch) { open(EditedCheckpoint(family(name), patch).path()); };
  CHECK_REFUSED(UnsupportedError, R"("rwkv" for layer 1, which gatefold does not implement; it has ["full_attention")",
                patched("lfm2", R"({"layer_types": ["conv", "rwkv", "conv"]})"));
  CHECK_REFUSED(UnsupportedError, "M, *, - and E", patched("nemotron_h", R"({"hybrid_override_pattern": "MX*M"})"));
  CHECK_REFUSED(UnsupportedError, "use_expert_bias", patched("lfm2_moe", R"({"use_expert_bias": false})"));
  CHECK_REFUSED(UnsupportedError, "use_bidirectional_attention",
                patched("gemma3_text", R"({"use_bidirectional_attention": true})"));
  CHECK_REFUSED(UnsupportedError, "per_layer_config",
                patched("gemma4_moe", R"({"per_layer_config": {"0": {"head_dim": 8}}})"));
  CHECK_REFUSED(UnsupportedError, "only the tied one", patched("gpt2", R"({"tie_word_embeddings": false})"));
  CHECK_REFUSED(FileError, "a cache of its own", patched("gemma4_moe", R"({"num_kv_shared_layers": 1})"));
  CHECK_REFUSED(FileError, "a divisor of the 4 heads", patched("qwen3_next", R"({"linear_num_key_heads": 3})"));
  CHECK_REFUSED(FileError, "the limit is", patched("granitemoehybrid", R"({"mamba_d_state": 2000000000})"));
  CHECK_REFUSED(FileError, "a list of two numbers", patched("granitemoehybrid", R"({"time_step_limit": [1]})"));
  CHECK_REFUSED(UnsupportedError, "rope and nope",
                patched("granitemoehybrid", R"({"position_embedding_type": "alibi"})"));
  CHECK_REFUSED(FileError, "a name for each layer", patched("nemotron_h", R"({"layers_block_type": "MM"})"));
  CHECK_REFUSED(FileError, "pad_token_id", patched("roberta", R"({"pad_token_id": 79})"));
}

TEST_CASE("a Granite 4 without Mamba layers loads from GGUF, although its file has their sizes") {
  const auto file = family("granite") / "model.gguf";
  const EditedGguf edited(file, {{"ssm.conv_kernel", 4},
                                 {"ssm.state_size", 128},
                                 {"ssm.group_count", 1},
                                 {"ssm.inner_size", 64},
                                 {"ssm.time_step_rank", 4}});
  CHECK(same_bits(run(open(edited.file(), as_f32()), {4, 9, 1}), run(open(file, as_f32()), {4, 9, 1})));
}

TEST_CASE("an encoder without a position table takes texts as long as those that it was trained on") {
  const AnyModel model = open(EditedCheckpoint(family("modernbert"), R"({"max_position_embeddings": 8192})").path());
  CHECK(Session(model).context() == 8192);
}
