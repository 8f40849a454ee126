// Each file and key that sentence-transformers acts on is honoured, refused by name, or changes nothing.
#include <doctest/doctest.h>

#include <gatefold/text.hpp>

#include "support/families.hpp"
#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;
namespace fs = std::filesystem;

namespace {

using detail::Json;

/// What make_sentence_settings.py wrote.
const Json& table() {
  static const Json json = detail::read_json(fs::path(GATEFOLD_FIXTURES) / "settings" / "sentence.json");
  return json;
}

const Json& case_named(const char* name) {
  return *std::ranges::find_if(table()["cases"], [&](const Json& one) { return one["name"] == name; });
}

Tensor<float, dynamic, dynamic> embedded(const AnyModel& model, const EmbedOptions& options = {}) {
  static const Tokenizer tokenizer(fs::path(GATEFOLD_FIXTURES) / "tokenizers" / "bert_cased");
  Session session{model, {.threads = 1}};
  return embed(session, tokenizer, table()["texts"].get<std::vector<std::string>>(), options).rows;
}

/// Whether the rows are those of a case, within the promised agreement.
bool agree(const Tensor<float, dynamic, dynamic>& rows, const Json& expected) {
  return rows.size() == expected["rows"].size() && error_of(rows, expected["rows"].get<Doubles>()) < 1e-4;
}

struct SentenceFolder : EditedCheckpoint {
  explicit SentenceFolder(const Json& more = Json::object()) : EditedCheckpoint(family("bert")) {
    Json files = table()["base"];
    files.update(more);
    for (const auto& [name, keys] : files.get<Json::object_t>()) {
      create_directories((path() / name).parent_path());
      write(name, keys.dump());
    }
  }

  [[nodiscard]] AnyModel model() const { return load_family(path()); }
};

Json with_pooling_at(const std::string& path) {
  Json modules = table()["base"]["modules.json"];
  modules[1]["path"] = path;
  return {{"modules.json", modules}};
}

}  // namespace

TEST_CASE("each setting gives sentence-transformers' embeddings, also once saved or packed, or is refused by name") {
  for (const Json& expected : table()["cases"]) {
    INFO(expected["name"].dump());
    const SentenceFolder folder(expected["files"]);
    if (expected.contains("refused")) {
      CHECK_REFUSED(Error, expected["refused"].get<std::string>().c_str(), embedded(folder.model()));
      continue;
    }
    const ScratchFolder saved;
    const AnyModel model = folder.model();
    CHECK(agree(embedded(model), expected));
    save(model, saved.path());
    save_packed(model, saved.path() / "packed");
    CHECK(agree(embedded(load_family(saved.path())), expected));
    CHECK(agree(embedded(load_family(saved.path() / "packed")), expected));
  }
}

TEST_CASE("the options take the place of the checkpoint's pooling and normalising") {
  const AnyModel plain = SentenceFolder().model();
  const AnyModel normalizing = SentenceFolder(case_named("Normalize")["files"]).model();
  CHECK(agree(embedded(plain, {.normalize = true}), case_named("Normalize")));
  CHECK(agree(embedded(normalizing, {.normalize = false}), case_named("mean pooling alone")));
  CHECK(agree(embedded(plain, {.pooling = Pooling::maximum}), case_named("pooling_mode max")));

  const auto cut = embedded(SentenceFolder(case_named("truncate_dim")["files"]).model(), {.normalize = true});
  CHECK(cut.shape()[1] == 8);
  CHECK(product(doubles(cut), doubles(cut), 8)[0] == doctest::Approx(1));
}

TEST_CASE("without modules.json the rows have length 1, and the tokenizer's length still counts") {
  const SentenceFolder folder(case_named("model_max_length")["files"]);
  fs::remove(folder.path() / "modules.json");
  fs::remove_all(folder.path() / "1_Pooling");
  CHECK(agree(embedded(folder.model(), {.normalize = false}), case_named("model_max_length")));
  CHECK(agree(embedded(folder.model(), {.max_tokens = 80}), case_named("Normalize")));
}

TEST_CASE("a packed model that holds only 1_Pooling's config embeds by it only if modules.json names that folder") {
  AnyModel model = load_family(family("bert"));
  Json files = with_pooling_at("1_Pooling");
  files["1_Pooling/config.json"] = {{"word_embedding_dimension", 24}, {"pooling_mode_cls_token", true}};
  model.info.sentence_config = files.dump();
  CHECK(agree(embedded(model), case_named("pooling_mode cls")));
  files.update(with_pooling_at("2_Pooling"));
  model.info.sentence_config = files.dump();
  CHECK_REFUSED(FileError, "2_Pooling/config.json is missing", embedded(model));
  CHECK(agree(embedded(model, {.pooling = Pooling::first}), case_named("pooling_mode cls")));
}

TEST_CASE("a module's path leads neither reading nor saving out of the folder") {
  const ScratchFolder outer;
  const fs::path out = outer.path() / "out";
  AnyModel model = load_family(family("bert"));
  for (const std::string& path : std::vector<std::string>{"..", "../x", "a/../../x", "..\\x", ".. ", "C:x",
                                                          (outer.path() / "x").string(), std::string("..\0", 3)}) {
    INFO(path);
    Json files = with_pooling_at(path);
    CHECK_REFUSED(FileError, "a folder inside the checkpoint's", SentenceFolder(files).model());
    files[path + "/config.json"] = Json::object();
    model.info.sentence_config = files.dump();  // as a packed file could have it
    CHECK_REFUSED(FileError, "a folder inside the checkpoint's", save(model, out));
  }
  CHECK(!exists(outer.path() / "config.json"));
  CHECK(!exists(outer.path() / "x"));

  Json own_folder = with_pooling_at(".");
  own_folder["config.json"] = own_folder["./config.json"] = own_folder["../y"] = Json::object();
  model.info.sentence_config = own_folder.dump();
  save(model, out);
  CHECK(model_type(out) == model_type(family("bert")));
  CHECK(!exists(outer.path() / "y"));

  const SentenceFolder linked;
  model = linked.model();
  fs::rename(linked.path() / "1_Pooling", outer.path() / "pooling");
  std::error_code no_links;  // Windows asks for a privilege
  fs::create_directory_symlink(outer.path() / "pooling", linked.path() / "1_Pooling", no_links);
  if (no_links || !is_symlink(linked.path() / "1_Pooling")) return;
  CHECK_REFUSED(FileError, "leads to no folder inside", linked.model());
  CHECK_REFUSED(FileError, "leads to no folder inside", save(model, linked.path()));
}

TEST_CASE("a tokenizer is read from an adapter's folder, which is named as such if it has none") {
  const ScratchFolder folder;
  std::ofstream(folder.path() / "adapter_config.json") << "{}";
  CHECK_REFUSED(UnsupportedError, "PEFT adapter", Tokenizer(folder.path()));
  fs::copy(fs::path(GATEFOLD_FIXTURES) / "tokenizers" / "bert_cased" / "tokenizer.json", folder.path());
  CHECK(Tokenizer(folder.path()).find("[SEP]") == 2);
}
