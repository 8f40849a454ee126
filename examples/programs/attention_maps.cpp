// Draws attention's three roles as heat maps, while an encoder-decoder answers a prompt.
#include <algorithm>
#include <iostream>
#include <map>
#include <sstream>

#include "program.hpp"

namespace {

using Labels = std::vector<std::string>;
using Map = gf::Tensor<float, gf::dynamic, gf::dynamic>;

/// For each role, the mean over all heads and layers.
struct MeanAttention : gf::Observer {
  std::map<gf::AttentionRole, Map> sums;

  bool wants_attention(std::size_t /*layer*/) override { return true; }

  void on_attention(std::size_t /*layer*/, const gf::AttentionWeights& attention) override {
    const auto [heads, queries, keys] = attention.weights.shape();
    Map& sum = sums.try_emplace(attention.role, queries, keys).first->second;
    for (std::size_t at = 0; at < heads * sum.size(); ++at) sum.data()[at % sum.size()] += attention.weights.data()[at];
  }
};

/// Each token's text, as XML.
Labels labels_of(const gf::Tokenizer& tokenizer, std::span<const gf::Token> tokens) {
  Labels labels;
  for (const gf::Token token : tokens) {
    std::string text = text_of(tokenizer, token);
    for (const std::string_view barred : {"\uFFFE", "\uFFFF"}) {
      for (std::size_t at = 0; (at = text.find(barred)) != std::string::npos;)
        text.replace(at, barred.size(), "\uFFFD");
    }
    std::string& label = labels.emplace_back();
    for (const char byte : text) {
      if (byte == '<' || byte == '>' || byte == '&') {
        label += "&#" + std::to_string(int{byte}) + ";";
      } else {
        label += static_cast<unsigned char>(byte) < ' ' ? ' ' : byte;
      }
    }
  }
  return labels;
}

constexpr std::size_t cell = 16;
constexpr std::size_t margin = 90;

/// Each row is scaled to its largest weight. Returns where the next map starts.
std::size_t draw(std::ostream& svg, std::size_t left, const char* title, const Map& map, const Labels& queries,
                 const Labels& keys) {
  svg << "<g transform='translate(" << left + margin << ' ' << margin + 30 << ")'>\n<text y='-100' font-weight='bold'>"
      << title << "</text>\n";
  for (std::size_t key = 0; key < keys.size(); ++key) {
    svg << "<text transform='translate(" << key * cell + 12 << " -5) rotate(-90)'>" << keys[key] << "</text>\n";
  }
  for (std::size_t query = 0; query < queries.size(); ++query) {
    svg << "<text x='-5' y='" << query * cell + 12 << "' text-anchor='end'>" << queries[query] << "</text>\n";
    const std::span row(&map(query, 0), keys.size());
    for (std::size_t key = 0; key < keys.size(); ++key) {
      if (row[key] == 0) continue;
      svg << "<rect x='" << key * cell << "' y='" << query * cell << "' width='15' height='15' fill='#14539a' opacity='"
          << 0.04 + 0.96 * row[key] / std::ranges::max(row) << "'/>";
    }
  }
  svg << "\n</g>\n";
  return left + margin + std::max<std::size_t>(keys.size() * cell, 180) + 20;
}

}  // namespace

int main(int argc, char** argv) {
  Program program("attention_maps", "Answers a prompt with an encoder-decoder, and draws its attention weights.");
  std::string prompt;
  std::filesystem::path out;
  gf::GenerateOptions options{.max_tokens = 64};
  program.flags.add_option("--prompt", prompt, "The encoder's input text")->required();
  program.flags.add_option("--out", out, "The SVG file to write")->required();
  program.flags.add_option("--max-tokens", options.max_tokens, "The maximum number of new tokens")->check(is_count);

  return program.run(argc, argv, [&] {
    program.check_outputs({out});
    const gf::AnyModel model = program.load();
    const gf::Tokenizer tokenizer = program.tokenizer();
    gf::SessionOptions settings = program.session(512);  // a map has a square for each pair of tokens
    gf::Session answering{model, settings};
    if (!answering.takes_source()) throw gf::InputError("the model is no encoder-decoder, such as T5");
    std::cout << gf::generate(answering, tokenizer, prompt, options).text << '\n';

    // Once more, in one pass each, so that every map is whole.
    MeanAttention attention;
    settings.observer = &attention;
    gf::Session session{model, settings};
    const std::vector<gf::Token> source = tokenizer.encode(prompt);
    session.set_source(source);
    session.forward(answering.tokens());

    const Labels asked = labels_of(tokenizer, source);
    const Labels said = labels_of(tokenizer, answering.tokens());
    std::ostringstream maps;
    maps.precision(2);
    std::size_t width =
        draw(maps, 0, "Encoder: bidirectional", attention.sums[gf::AttentionRole::bidirectional], asked, asked);
    width = draw(maps, width, "Decoder: causal", attention.sums[gf::AttentionRole::causal], said, said);
    width = draw(maps, width, "Decoder to encoder: cross", attention.sums[gf::AttentionRole::cross], said, asked);
    const std::size_t height = margin + 40 + cell * std::max(asked.size(), said.size());
    gf::save_text("<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 " + std::to_string(width) + " " +
                      std::to_string(height) +
                      "' font-family='sans-serif' font-size='12'>\n<rect width='100%' height='100%' fill='white'/>\n" +
                      maps.str() + "</svg>\n",
                  out);
  });
}
