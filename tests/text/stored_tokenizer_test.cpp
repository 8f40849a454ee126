// The tokenizers within GGUF and packed files.
#include <doctest/doctest.h>

#include <gatefold/text.hpp>

#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

TEST_CASE("a GGUF file's tokenizer gives llama.cpp's ids, also once it is packed") {
  const detail::Json reference = detail::read_json(gguf("reference.json"));
  const ScratchFolder folder;
  Linear<1, 1> layer;
  seed(layer, 1);
  for (const char* name : {"llama.gguf", "mixtral.gguf"}) {
    save_packed(layer, folder.path() / name, {.tokenizer = gguf(name)});
    const std::string bytes = detail::read_file(folder.path() / name);
    for (const Tokenizer& tokenizer :
         {Tokenizer(gguf(name)), Tokenizer(folder.path() / name), Tokenizer(std::as_bytes(std::span(bytes)))}) {
      for (const detail::Json& pair : reference["ids"].at(name)) {
        const auto text = pair[0].get<std::string>();
        INFO(std::string(name), ": ", text);
        CHECK(detail::Json(tokenizer.encode(text)) == pair[1]);
      }
      CHECK(tokenizer.decode(tokenizer.encode(" the 今天 🙂\n")) == " the 今天 🙂\n");
    }
  }
  save_packed(layer, folder.path() / "bare");
  CHECK_REFUSED(FileError, "without a tokenizer", Tokenizer(folder.path() / "bare"));
}

TEST_CASE("any part of a split model has the tokenizer, and an unknown way to cut words is refused") {
  CHECK(Tokenizer(gguf("granitemoe-00002-of-00003.gguf")).encode("the 12") ==
        Tokenizer(gguf("llama.gguf")).encode("the 12"));
  const ScratchFolder folder;
  std::string bytes = detail::read_file(gguf("llama.gguf"));
  std::ofstream(folder.path() / "model.gguf", std::ios::binary) << bytes.replace(bytes.find("refact"), 6, "falcon");
  CHECK_REFUSED(UnsupportedError, "tokenizer.ggml.pre is \"falcon\"", Tokenizer(folder.path() / "model.gguf"));
}
