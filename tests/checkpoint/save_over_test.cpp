// Saving into a folder that holds something, and saving a checkpoint that has links.
#include <doctest/doctest.h>

#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;
namespace fs = std::filesystem;

namespace {

std::set<std::string> names_in(const fs::path& folder) {
  std::set<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder)) names.insert(entry.path().filename().string());
  return names;
}

bool lists(const fs::path& checkpoint, const fs::path& file) {
  return std::ranges::count(checkpoint_files(checkpoint), file) == 1;
}

}  // namespace

TEST_CASE("a checkpoint's files are those that it has, and those that would change it") {
  const fs::path sharded = checkpoint("llama");
  for (const std::string& name : names_in(sharded))
    CHECK(lists(sharded / "config.json", sharded / name) == (name != "reference.safetensors"));
  CHECK(lists(sharded, sharded / "model.safetensors"));
  CHECK(checkpoint_files(gguf("granitemoe-00002-of-00003.gguf")).size() == 3);
  CHECK(checkpoint_files(gguf("mixed.gguf")) == std::vector{gguf("mixed.gguf")});
}

TEST_CASE("saving over a sharded checkpoint leaves no shard, and nothing else goes") {
  const EditedCheckpoint folder("llama");
  const AnyModel model = load_tiny(checkpoint("mixtral"));
  for (const std::string& name : names_in(folder.path())) permissions(folder.path() / name, fs::perms{0600});
  save(model, folder.path());
  CHECK(names_in(folder.path()) ==
        std::set<std::string>{"config.json", "generation_config.json", "model.safetensors", "reference.safetensors"});
  CHECK(status(folder.path() / "model.safetensors").permissions() ==
        status(folder.path() / "config.json").permissions());

  const ScratchFolder other;
  save_text("mine", other.path() / "kept.safetensors");
  const std::string climbing = "../" + other.path().filename().string() + "/kept.safetensors";
  folder.write("model.safetensors.index.json",
               R"({"weight_map": {"a": "config.json", "b": "model.safetensors", "c": ")" + climbing + "\"}}");
  save(model, folder.path());
  CHECK(same_bits(run(load_tiny(folder.path()), {1, 2}), run(model, {1, 2})));
  CHECK(exists(other.path() / "kept.safetensors"));
}

TEST_CASE("a folder is refused whose other files would change the saved model") {
  const AnyModel model = load_tiny(checkpoint("mixtral"));
  for (const char* name : {"adapter_config.json", "modules.json", "sentence_bert_config.json"}) {
    const ScratchFolder folder;
    save_text("{}", folder.path() / name);
    CHECK_REFUSED(Error, name, save(model, folder.path()));
    CHECK(names_in(folder.path()) == std::set<std::string>{name});
  }
}

#ifndef _WIN32
TEST_CASE("what a link in a checkpoint leads to is not copied into a saved model") {
  const ScratchFolder home;
  save_text(R"({"secret": "hunter2"})", home.path() / "config.json");
  for (const char* name : {"chat_template.jinja", "generation_config.json", "tokenizer_config.json",
                           "config_sentence_transformers.json", "1_Pooling/config.json", "added_tokens.json"}) {
    const EditedCheckpoint folder("mixtral");
    fs::remove(folder.path() / name);
    create_directories((folder.path() / name).parent_path());
    create_symlink(home.path() / "config.json", folder.path() / name);
    AnyModel model = load_tiny(folder.path());
    CHECK_REFUSED(FileError, name, save(model, home.path() / "out"));
    CHECK_REFUSED(FileError, "is a link to a file outside", save_packed(model, home.path() / "out"));
    CHECK(!exists(home.path() / "out"));
    model.info.outside_links.clear();
    save_packed(model, folder.path() / "allowed");
  }
  const EditedCheckpoint folder("mixtral");
  create_symlink(home.path() / "config.json", folder.path() / "tokenizer.json");
  CHECK_REFUSED(FileError, "tokenizer.json: is a link",
                save_packed(load_tiny(folder.path()), home.path() / "out", {.tokenizer = folder.path()}));
}

TEST_CASE("links into the Hugging Face cache or to another checkpoint are saved from, and never written through") {
  const ScratchFolder hub;
  const fs::path blobs = hub.path() / "models--someone--tiny/blobs";
  const fs::path snapshot = blobs.parent_path() / "snapshots/main";
  const fs::path farm = hub.path() / "farm";
  for (const fs::path& folder : {blobs, snapshot, farm}) create_directories(folder);
  for (int number = 0; const char* name : {"config.json", "model.safetensors"}) {
    const std::string blob = std::to_string(number++);
    copy(checkpoint("mixtral") / name, blobs / blob);
    fs::create_symlink("../../blobs/" + blob, snapshot / name);
    create_symlink(snapshot / name, farm / name);
  }
  const AnyModel other = load_tiny(checkpoint("granitemoe"));
  for (const fs::path& folder : {snapshot, farm}) {
    save(load_tiny(folder), hub.path() / "out");
    CHECK_REFUSED(FileError, "which saving would overwrite", save(other, folder));
    CHECK(load_tiny(folder).info.family == "mixtral");
  }
}

TEST_CASE("saving follows a link to weights on another disk, but no link to any other file") {
  const ScratchFolder disk;
  const ScratchFolder folder;
  const AnyModel model = load_tiny(checkpoint("mixtral"));
  create_symlink(disk.path() / "large.safetensors", folder.path() / "model.safetensors");
  save(model, folder.path());
  CHECK((is_symlink(folder.path() / "model.safetensors") && exists(disk.path() / "large.safetensors")));

  save_text("mine", disk.path() / "profile");
  fs::remove(folder.path() / "generation_config.json");
  create_symlink(disk.path() / "profile", folder.path() / "generation_config.json");
  CHECK_REFUSED(FileError, "generation_config.json: is a link to", save(model, folder.path()));
  CHECK(load_text(disk.path() / "profile") == "mine");
}
#else
TEST_CASE("links in checkpoints") { MESSAGE("SKIPPED: Windows has no ordinary links"); }
#endif
