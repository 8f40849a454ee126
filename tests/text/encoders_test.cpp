// Generation with an encoder-decoder, and embeddings.
#include <doctest/doctest.h>

#include <gatefold/text.hpp>

#include "support/families.hpp"
#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

Tokenizer tiny_tokenizer(const char* name) {
  return Tokenizer(std::filesystem::path(GATEFOLD_FIXTURES) / "tokenizers" / name);
}

struct SentenceModel : EditedCheckpoint {
  Tokenizer tokenizer = tiny_tokenizer("bert_uncased");
  std::vector<std::string> texts{"the fox", "", "the quick brown fox jumps over the lazy dog, again and again"};

  SentenceModel() : EditedCheckpoint(family("bert")) {
    std::filesystem::create_directory(path() / "1_Pooling");
    write("sentence_bert_config.json", "\xEF\xBB\xBF{\"max_seq_length\": 12}\r\n");
  }

  [[nodiscard]] Embeddings embedded(const std::filesystem::path& from, const EmbedOptions& options = {}) const {
    const AnyModel model = load_family(from);
    Session session{model};
    return embed(session, tokenizer, texts, options);
  }

  [[nodiscard]] Doubles expected(std::size_t max_tokens, Pooling pooling) const {
    Doubles all;
    const AnyModel model = load_family(path());
    for (const std::string& text : texts) {
      const auto rows = run(model, tokenizer.encode_at_most(text, max_tokens).tokens);
      Doubles sum(24);
      for (std::size_t at = 0; at < (pooling == Pooling::mean ? rows.size() : 24); ++at)
        sum[at % 24] += rows.data()[at];
      const double length = std::sqrt(product(sum, sum, 24)[0]);
      for (const double value : sum) all.push_back(value / length);
    }
    return all;
  }
};

}  // namespace

TEST_CASE("an encoder-decoder generates transformers' greedy tokens, anew for each prompt") {
  for (const char* name : {"t5", "flan_t5", "switch", "switch_untied"}) {
    const Reference reference{name};
    INFO(reference.name);
    const AnyModel model = load_family(family(name));
    Session session{model};
    generate(session, {5, 6}, {.max_tokens = 3});
    const GenerateOptions options{.max_tokens = 12, .end_tokens = std::vector<Token>()};
    CHECK(generate(session, reference.list("source"), options).tokens == reference.list("greedy"));
    CHECK(session.tokens().front() == 3);
  }
}

TEST_CASE("each source gets the tokenizer's special tokens, and the answer does not continue its text") {
  const AnyModel model = load_family(family("t5"));
  const Tokenizer tokenizer = tiny_tokenizer("t5");
  Session session{model};
  const std::vector<Token> expected = generate(session, tokenizer.encode("the fox"), {.max_tokens = 30}).tokens;
  const Generation answer = generate(session, tokenizer, "the fox", {.max_tokens = 30});
  CHECK(answer.tokens == expected);
  std::vector<Token> known = expected;
  std::erase_if(known, [&](Token token) { return token == 1 || static_cast<std::size_t>(token) >= tokenizer.size(); });
  CHECK(answer.text == tokenizer.decode(known));
}

TEST_CASE_FIXTURE(SentenceModel,
                  "embeddings are pooled, normalised and cut as the checkpoint says, also once it is saved") {
  const Embeddings found = embedded(path());
  CHECK(error_of(found.rows, expected(12, Pooling::mean)) < f32_error);
  CHECK(found.truncated == 1);
  CHECK(error_of(embedded(path(), {.max_tokens = 500}).rows, expected(80, Pooling::mean)) < f32_error);
  CHECK(embedded(family("bert")).max_tokens == 80);

  write("1_Pooling/config.json", R"({"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false})");
  const ScratchFolder folder;
  save(load_family(path()), folder.path());
  save_packed(load_family(path()), folder.path() / "packed");
  for (const auto& from : {path(), folder.path(), folder.path() / "packed"}) {
    CHECK(error_of(embedded(from).rows, expected(12, Pooling::first)) < f32_error);
  }
}

TEST_CASE_FIXTURE(SentenceModel, "the files of later sentence-transformers give the length and a prefix") {
  write("sentence_bert_config.json", R"({"do_lower_case": true})");
  write("tokenizer_config.json", R"({"model_max_length": 1000000000000000019884624838656})");
  CHECK(embedded(path()).max_tokens == 80);
  write("tokenizer_config.json", R"({"model_max_length": 14})");
  write("config_sentence_transformers.json", R"({"prompts": {"q": "dog: "}, "default_prompt_name": "q"})");
  const Embeddings found = embedded(path());
  for (std::string& text : texts) text.insert(0, "dog: ");
  CHECK(error_of(found.rows, expected(14, Pooling::mean)) < f32_error);
  CHECK(same_bits(embedded(path(), {.prefix = ""}).rows, found.rows));
}

TEST_CASE("a decoder with bidirectional attention cannot generate") {
  Decoder<Embedding<9, 8>, Attention<8, Heads{1, 1, 8}, Bidirectional>, Identity<8>> model;
  seed(model, 1);
  Session session{model};
  CHECK_REFUSED(InputError, "keeps no tokens to continue", generate(session, {1, 2}));
}

TEST_CASE_FIXTURE(SentenceModel, "what cannot be embedded, or generate, is refused with the cause") {
  write("1_Pooling/config.json", R"({"pooling_mode": "median"})");
  CHECK_REFUSED(UnsupportedError, "pooling_mode", embedded(path()));
  texts[1] = "\xff";
  CHECK_REFUSED(InputError, "texts[1]: ", embedded(path(), {.pooling = Pooling::mean}));
  write("modules.json", R"([{"type": "sentence_transformers.models.Dense"}])");
  CHECK_REFUSED(UnsupportedError, "models.Dense", embedded(path()));
  CHECK_REFUSED(InputError, "embed takes an encoder", embedded(family("t5")));
  const AnyModel encoder = load_family(path());
  Session session{encoder};
  CHECK_REFUSED(InputError, "generates no text", generate(session, {1}));
}
