// A checkpoint's folder as people have it, and what its smaller files add to the model.
#include <doctest/doctest.h>

#include <gatefold/offload.hpp>
#include <gatefold/text.hpp>

#include "support/chat.hpp"
#include "support/families.hpp"
#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;
namespace fs = std::filesystem;

namespace {

/// With each text file that a decoder has.
struct WholeFolder : EditedCheckpoint {
  explicit WholeFolder(const char* name = "llama") : EditedCheckpoint(name) {
    fs::copy(tokenizer_file("byte_level"), path());
    write("generation_config.json", "{\n\"do_sample\": true,\n\"top_k\": 3\n}");
    write("tokenizer_config.json", "{\n\"bos_token\": \"<B>\"\n}");
    write("special_tokens_map.json", "{\n\"eos_token\": \"<E>\"\n}");
    write("chat_template.jinja", "{% for m in messages %}\n{{ bos_token + m.content }}\n{% endfor %}\n{{ eos_token }}");
  }
};

/// All that a user would notice.
std::string behaviour_of(const fs::path& path, const LoadOptions& options = {}) {
  const AnyModel model = load_tiny(path, options);
  Session session{model, {.threads = 1}};
  const GenerateOptions sampled{.max_tokens = 6, .sampling = recommended_sampling(model.info, {.seed = 1})};
  return model_type(path) + rendered(ChatTemplate(path)) + generate(session, Tokenizer(path), "Hi", sampled).text;
}

}  // namespace

TEST_CASE_FIXTURE(WholeFolder, "every text file of a folder may have a byte order mark and Windows' line ends") {
  const std::string expected = behaviour_of(path());
  std::size_t files = 0;
  for (const auto& entry : fs::directory_iterator(path())) {
    if (entry.path().extension() == ".safetensors") continue;
    std::string text = "\xEF\xBB\xBF";
    for (const char byte : detail::read_file(entry.path())) text += byte == '\n' ? "\r\n" : std::string(1, byte);
    write(entry.path().filename().string(), text + "\r\n");
    ++files;
  }
  CHECK(files == 7);
  CHECK(behaviour_of(path()) == expected);
}

TEST_CASE("a read-only snapshot of the Hugging Face cache loads and streams, with blanks and Chinese in its path") {
  const WholeFolder plain("mixtral");
  const ScratchFolder scratch;
  const fs::path snapshot = scratch.path() / u8"我的 模型/snapshots/main";
  create_directories(snapshot);
  fs::copy(plain.path(), snapshot / "../../blobs");
  for (const auto& entry : fs::directory_iterator(plain.path()))
    create_symlink("../../blobs" / entry.path().filename(), snapshot / entry.path().filename());
  permissions(snapshot, fs::perms::owner_read | fs::perms::owner_exec);
  const auto untouched = last_write_time(snapshot);  // root could write there all the same

  const std::string expected = behaviour_of(plain.path());
  for (const fs::path& path : {snapshot, snapshot / "", snapshot / "config.json"})
    CHECK(behaviour_of(path) == expected);
  CHECK(behaviour_of(snapshot, {.experts = streamed({.memory = 60'000, .cache_folder = scratch.path() / u8"缓 存"})}) ==
        expected);
  CHECK((last_write_time(snapshot) == untouched));
  permissions(snapshot, fs::perms::owner_all);
}

TEST_CASE_FIXTURE(WholeFolder, "a shard or the index in place of the folder gets a message that names the folder") {
  const std::string advice = "name the folder that holds it and config.json: " + path().string();
  for (const char* name : {"model-00002-of-00003.safetensors", "model.safetensors.index.json"}) {
    CHECK_REFUSED(FileError, advice.c_str(), load_tiny(path() / name));
    CHECK_REFUSED(FileError, advice.c_str(), model_type(path() / name));
    CHECK_REFUSED(FileError, advice.c_str(), Tokenizer(path() / name));
    CHECK_REFUSED(FileError, advice.c_str(), ChatTemplate(path() / name));
  }
}

TEST_CASE("a link to a device in place of any file is refused, and not read without end") {
  for (const char* name : {"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json",
                           "chat_template.jinja", "model.safetensors.index.json", "model-00001-of-00003.safetensors"}) {
    const WholeFolder folder;
    fs::remove(folder.path() / name);
    fs::create_symlink("/dev/zero", folder.path() / name);
    CHECK_REFUSED(FileError, "is a pipe or a device", behaviour_of(folder.path()));
  }
}

TEST_CASE_FIXTURE(WholeFolder, "Python's Infinity is a number, and stays text in a string") {
  write("tokenizer_config.json", R"({"model_max_length": Infinity, "low": -Infinity, "bos_token": "\"Infinity"})");
  CHECK(rendered(ChatTemplate(path())) == "\"InfinityHi\n<E>");
}

TEST_CASE_FIXTURE(WholeFolder,
                  "tokens that only the files beside tokenizer.json name are added, in transformers' order") {
  const auto next = static_cast<Token>(Tokenizer(path() / "tokenizer.json").size());
  const auto ids = [&] { return Tokenizer(path()).encode("<a><b><E>", {.add_special_tokens = false}); };
  write("tokenizer_config.json", "{}");
  write("added_tokens.json", R"({"<a>": 1000, "<b>": 999})");
  CHECK(ids() == std::vector{next + 1, next, next + 2});
  CHECK(Tokenizer(path()).decode(ids()) == "<a><b>");
  write("tokenizer_config.json", R"({"eos_token": "<E>", "added_tokens_decoder":
      {"1000": {"content": "<b>", "special": true}, "999": {"content": "<a>"}}})");
  CHECK(ids() == std::vector{next, next + 1, next + 2});
  CHECK(Tokenizer(path()).decode(ids()) == "<a>");
  write("tokenizer_config.json", R"({"added_tokens_decoder": {"x": {"content": "<b>"}}})");
  CHECK_REFUSED(FileError, "added_tokens_decoder: x", Tokenizer(path()));
}

TEST_CASE_FIXTURE(WholeFolder, "a template may name the extra special tokens") {
  write("tokenizer_config.json", R"({"extra_special_tokens": {"image_token": "<I>"}})");
  CHECK(rendered(ChatTemplate(path(), "{{ image_token }}")) == "<I>");
}

TEST_CASE("without generation_config.json, config.json says how to generate, and a saved model keeps that") {
  const EditedCheckpoint folder("mixtral", R"({"repetition_penalty": 5, "typical_p": 0.5, "eos_token_id": -1})");
  const AnyModel model = load_tiny(folder.path());
  CHECK(model.info.end_tokens.empty());
  save(model, folder.path());
  CHECK(recommended_sampling(load_tiny(folder.path()).info).repetition_penalty == 5);
  const EditedCheckpoint forced("mixtral", R"({"forced_eos_token_id": 0})");
  CHECK_REFUSED(UnsupportedError, "forced_eos_token_id", recommended_sampling(load_tiny(forced.path()).info));

  const EditedCheckpoint t5(family("t5"), R"({"decoder_start_token_id": null, "bos_token_id": 7})");
  CHECK(load_family(t5.path()).info.start_token == 7);
}

TEST_CASE("a config's rarer keys mean what they mean in transformers") {
  const auto type_with = [](const char* name, const char* patch) {
    return model_type(EditedCheckpoint(family(name), patch).path());
  };
  CHECK_REFUSED(UnsupportedError, "transformers_weights", type_with("qwen2", R"({"transformers_weights": "a"})"));
  CHECK_REFUSED(FileError, "at most the limit of 1000000", type_with("qwen2", R"({"vocab_size": 1000001})"));
  CHECK_REFUSED(UnsupportedError, "partial_rotary_factor", type_with("qwen2", R"({"partial_rotary_factor": 1e300})"));
  CHECK(type_with("bert", R"({"hidden_act": "gelu_fast"})") == type_with("bert", R"({"hidden_act": "gelu_new"})"));

  const EditedCheckpoint missing(family("gpt_oss"), R"({"rope_parameters": null, "rope_scaling": null})");
  const auto logits = run(load_family(missing.path()), {1, 2, 3});
  missing.write("config.json",
                R"({"rope_parameters": null,)" + detail::read_file(missing.path() / "config.json").substr(1));
  CHECK(same_bits(run(load_family(missing.path()), {1, 2, 3}), logits));

  std::array<double, 2> turns{};
  Rope{.factor = 4, .original_context = 100, .low_turns = 1, .high_turns = 1}.frequencies(turns);
  CHECK(error_of(std::array{turns[0], 400 * turns[1]}, Doubles(2, 0.5 / std::numbers::pi)) < 1e-12);
}
