// Prints the token ids of a file.
#include "program.hpp"

int main(int argc, char** argv) {
  Program program("tokenize", "Prints the token ids of a whole file.");
  std::filesystem::path text;
  program.flags.add_option("--text", text, "A UTF-8 file")->required();
  return program.run(argc, argv, [&] { print_line(program.tokenizer().encode(gf::load_text(text))); });
}
