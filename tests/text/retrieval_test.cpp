// Pairs of texts, classifiers, reranking, and embeddings with prompts and Dense modules, against their Python
// originals.
#include <doctest/doctest.h>

#include <gatefold/text.hpp>

#include "support/chat.hpp"
#include "support/families.hpp"
#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;
namespace fs = std::filesystem;

namespace {

using detail::Json;

struct Retrieval {
  fs::path folder = fs::path(GATEFOLD_FIXTURES) / "retrieval";
  Json reference = detail::read_json(folder / "reference.json");
  std::vector<std::string> texts = reference["texts"];
  Tokenizer tokenizer{tokenizer_file("bert_cased")};
  ScratchFolder saved;

  /// The model, and the same after `save` and after `save_packed`.
  [[nodiscard]] std::vector<AnyModel> stored_forms(const AnyModel& model) const {
    fs::remove_all(saved.path() / "model");
    save(model, saved.path() / "model");
    save_packed(model, saved.path() / "model/packed");
    return {model, open(saved.path() / "model"), open(saved.path() / "model/packed")};
  }
};

}  // namespace

TEST_CASE_FIXTURE(Retrieval, "a pair has the ids, the types and the truncation that tokenizers gives it") {
  Json file = detail::read_json(tokenizer_file("bert_cased"));
  for (const Json& one : reference["pairs"]) {
    file["post_processor"] = one["post_processor"];
    save_text(file.dump(), saved.path() / "tokenizer.json");
    const Tokenizer own(saved.path());
    for (const Json& result : one["results"]) {
      INFO(result.dump());
      const EncodedText pair = own.encode_pair(texts[result[0]], texts[result[1]], result[2]);
      CHECK((Json(pair.tokens) == result[3] && Json(pair.token_types) == result[4]));
      CHECK(pair.truncated == (own.encode_pair(texts[result[0]], texts[result[1]]).tokens != pair.tokens));
    }
  }
  CHECK_REFUSED(InputError, "special tokens alone take 3", tokenizer.encode_pair("a", "b", 2));
}

TEST_CASE_FIXTURE(Retrieval, "a classifier gives transformers' logits, also once saved or packed") {
  std::vector<TextPair> pairs(texts.size());
  for (std::size_t at = 0; at < pairs.size(); ++at) pairs[at] = {texts[0], texts[at]};
  for (const char* name : {"bert", "roberta", "modernbert"}) {
    CAPTURE(name);
    for (const AnyModel& model : stored_forms(open(folder / name))) {
      Session session{model, {.threads = 2}};
      const Classification found = classify(session, tokenizer, pairs);
      CHECK(error_of(found.logits, reference["logits"][name].get<Doubles>()) < 1e-4);
      CHECK(found.labels.back() == (found.labels.size() == 3 ? "yes" : "LABEL_0"));
      CHECK(same_bits(classify(session, tokenizer, texts).logits.slice(2, 1),
                      classify(session, tokenizer, std::span(texts).last(1)).logits));
      CHECK_REFUSED(InputError, "use classify or rerank", embed(session, tokenizer, texts));
    }
  }
  for (const AnyModel& model : stored_forms(open(folder / "bert_tokens"))) {
    const EncodedText pair = tokenizer.encode_pair(texts[0], texts[0]);
    Doubles expected = reference["logits"]["bert_tokens"];
    expected.resize(3 * pair.tokens.size());
    CHECK(error_of(Session(model).forward(pair.tokens, {.token_types = pair.token_types}), expected) < 1e-4);
  }
}

TEST_CASE_FIXTURE(Retrieval, "rerank orders documents by a cross-encoder's logit") {
  constexpr EncoderShape shape{
      .vocabulary = 331, .width = 8, .layers = 1, .heads = {2, 2, 4}, .hidden = 8, .positions = 64};
  const auto model = load<Bert<shape, Classifier<8, 1>>>(folder / "bert");
  CHECK(model_type(folder / "bert").ends_with("}, gatefold::Classifier<8, 1>>"));
  Session session{model};
  const Ranking ranking = rerank(session, tokenizer, texts[0], texts);
  CHECK(error_of(ranking.scores, reference["logits"]["bert"].get<Doubles>()) < 1e-4);
  CHECK(std::ranges::is_sorted(ranking.order, std::greater<>(),
                               [&](std::size_t index) { return ranking.scores[index]; }));
  CHECK((ranking.order.size() == 3 && ranking.truncated == 0 && ranking.max_tokens == 64));
  CHECK(rerank(session, tokenizer, texts[0], texts, {.max_tokens = 5}).truncated == 3);
  CHECK(rerank(session, tokenizer, "", {}).order.empty());

  for (const auto& [path, cause] :
       {std::pair{folder / "roberta", "with one label"}, {family("bert"), "no head that classifies"}}) {
    const AnyModel other = open(path);
    Session own{other};
    CHECK_REFUSED(InputError, cause, rerank(own, tokenizer, "a", texts));
  }
}

TEST_CASE_FIXTURE(Retrieval, "embeddings follow a model's prompts and Dense modules, also once saved or packed") {
  const EditedCheckpoint whole(family("bert"));
  fs::copy(folder / "dense", whole.path(), fs::copy_options::recursive);
  for (const AnyModel& model : stored_forms(open(whole.path(), as_f32()))) {
    Session session{model};
    for (const auto& [name, rows] : reference["embeddings"].get<Json::object_t>())
      CHECK(error_of(embed(session, tokenizer, texts, {.prompt_name = name}).rows, rows.get<Doubles>()) < 1e-4);
    CHECK_REFUSED(InputError, "no prompt named passage", embed(session, tokenizer, texts, {.prompt_name = "passage"}));
  }
  const auto refusal = [&] {
    const AnyModel model = open(whole.path());
    Session session{model};
    return message_of<Error>([&] { embed(session, tokenizer, texts); });
  };
  whole.write("4_Dense/config.json", R"({"in_features": 12, "out_features": 12, "activation_function": "os.system"})");
  CHECK(refusal().find("activation_function") != std::string::npos);
  fs::remove(whole.path() / "2_Dense/model.safetensors");
  CHECK(refusal().ends_with("lacks 2_Dense/model.safetensors"));
}
