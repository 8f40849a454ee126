// Saves a checkpoint, with its tokenizer, as one file that opens at once.
#include "program.hpp"

int main(int argc, char** argv) {
  Program program("pack",
                  "Saves the model, in the format of --weights, as one packed file that loads without conversion.");
  std::filesystem::path out;
  bool no_tokenizer = false;
  program.flags.add_option("--out", out, "The file to write")->required();
  program.flags.add_flag("--no-tokenizer", no_tokenizer, "Leaves the tokenizer out");

  return program.run(argc, argv, [&] {
    program.check_outputs({out});
    gf::save_packed(program.load(), out,
                    {.tokenizer = no_tokenizer ? "" : program.checkpoint(), .progress = progress_bar("saving")});
  });
}
