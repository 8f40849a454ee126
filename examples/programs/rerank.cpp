// Scores each line of a file against a query.
#include <algorithm>
#include <iostream>

#include "program.hpp"

int main(int argc, char** argv) {
  Program program("rerank", "Writes the tensor `scores`: a cross-encoder's logit for each line of a file.");
  std::string query;
  std::filesystem::path text;
  std::filesystem::path out;
  gf::ClassifyOptions options{.progress = progress_bar("scoring")};
  program.flags.add_option("--query", query, "What the lines are ranked for")->required();
  program.flags.add_option("--text", text, "A UTF-8 file")->required();
  program.flags.add_option("--out", out, "The safetensors file to write")->required();
  program.flags
      .add_option("--max-tokens", options.max_tokens,
                  "Truncates the query and a line to N tokens (default: the checkpoint's limit)")
      ->check(is_count);

  return program.run(argc, argv, [&] {
    program.check_outputs({out}, {text});
    const std::vector<std::string> lines = read_lines(text);
    const gf::AnyModel model = program.load();
    gf::Session session{model, program.session()};
    const gf::Ranking ranking = gf::rerank(session, program.tokenizer(), query, lines, options);
    gf::Tensor<float, gf::dynamic> scores(lines.size());
    std::ranges::copy(ranking.scores, scores.data());
    gf::save_tensor(scores, out, "scores");
    std::cerr << "rerank: cut " << ranking.truncated << " of " << lines.size() << " lines to " << ranking.max_tokens
              << " tokens\n";
  });
}
