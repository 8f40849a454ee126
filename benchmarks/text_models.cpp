// Times embedding or reranking with MiniLM, or answering with T5, for each line of a file. compare_text_models.py runs
// it.
#include <chrono>
#include <fstream>
#include <gatefold/text.hpp>
#include <iostream>
#include <nlohmann/json.hpp>

namespace gf = gatefold;

int main(int argc, char** argv) try {
  if (argc != 5) throw gf::InputError("usage: text_models FOLDER WEIGHTS THREADS LINES");
  const auto model = gf::open(argv[1], {.weights = gf::parse_format(argv[2])});
  const gf::Tokenizer tokenizer(argv[1]);
  gf::Session session{model, {.threads = std::stoul(argv[3])}};
  std::vector<std::string> lines;
  std::ifstream file(argv[4]);
  for (std::string line; std::getline(file, line);) lines.push_back(line);

  std::vector<float> values;
  std::vector<std::vector<gf::Token>> answers;
  std::chrono::duration<double> time{};
  for (const std::size_t count : {std::min<std::size_t>(lines.size(), 2), lines.size()}) {  // the first warms up
    const auto start = std::chrono::steady_clock::now();
    answers.clear();
    if (session.output_width() == 1) {  // the first line is the query
      values = gf::rerank(session, tokenizer, lines[0], std::span(lines).first(count)).scores;
    } else if (!model.generates()) {
      const auto rows = gf::embed(session, tokenizer, std::span(lines).first(count)).rows;
      values.assign(rows.data(), rows.data() + rows.size());
    }
    for (std::size_t line = 0; model.generates() && line < count; ++line) {
      answers.push_back(gf::generate(session, tokenizer, lines[line], {.max_tokens = 64}).tokens);
    }
    time = std::chrono::steady_clock::now() - start;
  }
  std::cout << nlohmann::json{{"seconds", time.count()}, {"values", values}, {"answers", answers}} << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
