// Writes a vector for each line of a file.
#include <iostream>

#include "program.hpp"

int main(int argc, char** argv) {
  Program program("embed", "Writes the tensor `embeddings`: a row for each line of a file.");
  std::filesystem::path text;
  std::filesystem::path out;
  gf::EmbedOptions options{.progress = progress_bar("embedding")};
  program.flags.add_option("--text", text, "A UTF-8 file")->required();
  program.flags.add_option("--out", out, "The safetensors file to write")->required();
  program.flags
      .add_option("--max-tokens", options.max_tokens, "Truncates lines to N tokens (default: the checkpoint's limit)")
      ->check(is_count);
  program.flags.add_flag("--normalize,!--no-normalize", options.normalize,
                         "Whether each embedding is scaled to length 1 (default: as the checkpoint says)");
  program.flags.add_option("--prompt-name", options.prompt_name,
                           "One of the checkpoint's prompts, such as query or document");

  return program.run(argc, argv, [&] {
    program.check_outputs({out}, {text});
    const std::vector<std::string> lines = read_lines(text);
    const gf::AnyModel model = program.load();
    gf::Session session{model, program.session()};
    const gf::Embeddings result = gf::embed(session, program.tokenizer(), lines, options);
    gf::save_tensor(result.rows, out, "embeddings");
    std::cerr << "embed: cut " << result.truncated << " of " << lines.size() << " lines to " << result.max_tokens
              << " tokens\n";
  });
}
