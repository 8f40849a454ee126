// The surroundings in which the programs of a page of the manual run.
#pragma once

#include <doctest/doctest.h>

#include <array>
#include <cstdio>
#include <filesystem>
#include <gatefold/core/environment.hpp>
#include <gatefold/io.hpp>
#include <iostream>
#include <sstream>
#include <string>
#include <string_view>

#include "../support/scratch.hpp"

namespace gatefold::test {

/// Works in a scratch folder that holds the files of fixtures/manual/<page>, and keeps what `std::cout` is given.
class Page {
 public:
  explicit Page(const std::string& name) : name_(name) {
    const std::filesystem::path fixtures = GATEFOLD_FIXTURES;
    std::filesystem::current_path(scratch_.path());
    if (exists(fixtures / "manual" / name))
      copy(fixtures / "manual" / name, ".", std::filesystem::copy_options::recursive);
    copy(fixtures / "gguf/llama.gguf", "model.gguf");
    copy(fixtures / "families/olmoe", "olmoe");
    copy(fixtures / "checkpoints/granitemoe", "tiny");
    copy(fixtures / "tokenizers/byte_level/tokenizer.json", "tiny");
    copy(fixtures / "chat/tagged.jinja", "tiny/chat_template.jinja");
    save_text(R"({"bos_token": "<s>", "eos_token": "</s>"})", "tiny/tokenizer_config.json");
    save_text(R"({"eos_token_id": 2, "max_new_tokens": 24})", "tiny/generation_config.json");
    console_ = std::cout.rdbuf(printed_.rdbuf());
  }

  Page(const Page&) = delete;
  Page& operator=(const Page&) = delete;

  ~Page() {
    std::cout.rdbuf(console_);
    std::error_code ignored;
    std::filesystem::current_path(start_, ignored);
  }

  /// A real model is in the folder that `GATEFOLD_TEST_MODEL_<name>` names. Without that, the path is empty.
  [[nodiscard]] std::filesystem::path model(const std::string& name) const {
    if (name == "tiny") return scratch_.path() / name;
    const std::filesystem::path folder = detail::environment_path("GATEFOLD_TEST_MODEL_" + name);
    if (folder.empty()) std::printf("SKIPPED: the part of %s.md that needs %s\n", name_.c_str(), name.c_str());
    return folder;
  }

  void forget_output() { printed_.str(""); }

  void check_output(std::string_view stated) {
    constexpr std::string_view and_so_on = "…\n";
    std::string found = printed_.str();
    if (stated.ends_with(and_so_on)) {
      stated.remove_suffix(and_so_on.size());
      found = found.substr(0, stated.size());
    }
    std::cout.rdbuf(console_);  // where doctest reports
    CHECK(found == std::string(stated));
    std::cout.rdbuf(printed_.rdbuf());
  }

  static void run_program(int (*main)(int, char**), const std::filesystem::path& folder) {
    std::string program = "program";
    std::string argument = folder.string();
    std::array<char*, 3> arguments{program.data(), argument.data(), nullptr};
    if (main(2, arguments.data()) != 0) throw InputError("the page's program has failed");
  }

 private:
  std::string name_;
  std::filesystem::path start_ = std::filesystem::current_path();
  ScratchFolder scratch_;
  std::ostringstream printed_;
  std::streambuf* console_ = nullptr;
};

}  // namespace gatefold::test
