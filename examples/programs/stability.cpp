// Measures how easily a model's routing flips: under noise, or against a baseline.
#include <chrono>
#include <gatefold/analysis.hpp>
#include <iomanip>
#include <iostream>
#include <map>

#include "program.hpp"

namespace {

void print_table(const gf::StabilityReport& report, const gf::TokenLabel& label) {
  const auto cell = [](const auto& value) { std::cout << ' ' << std::setw(8) << value; };
  const auto optional = [&](const std::optional<double>& value) { value ? cell(*value) : cell("-"); };
  std::cout << "Mean Jaccard index over " << report.tokens << " tokens" << (report.noise ? ", by sigma" : "")
            << "\n    layer";
  for (const gf::StabilityResult& result : report.layers.front().results)
    report.noise ? cell(result.sigma) : cell("index");
  std::cout << "   chance   margin  entropy\n" << std::fixed << std::setprecision(3);
  double reach = 0;
  for (const gf::LayerStability& layer : report.layers) {
    cell(layer.layer);
    for (const gf::StabilityResult& result : layer.results) {
      cell(result.jaccard.mean);
      reach = std::max({reach, result.jaccard.high - result.jaccard.mean, result.jaccard.mean - result.jaccard.low});
    }
    cell(layer.chance);
    optional(layer.margin);
    optional(layer.entropy);
    std::cout << '\n';
  }
  if (!report.divergence.empty()) std::cout << "       KL" << std::scientific << std::setprecision(1);
  for (const gf::Estimate& divergence : report.divergence) cell(divergence.mean);
  std::cout << (report.divergence.empty() ? "" : "\n") << std::fixed << std::setprecision(3);
  if (report.noise && report.noise->samples > 1)
    std::cout << "The widest 95% confidence interval is +-" << reach << ".\n";
  if (!report.least_stable.empty()) std::cout << "Least stable tokens\n position    index  token\n";
  for (const gf::UnstableToken& token : report.least_stable) {
    cell(token.position);
    cell(token.jaccard);
    std::cout << "  " << nlohmann::json(label(token.position)).dump()
              << '\n';  // quoted, with control characters escaped
  }
}

}  // namespace

int main(int argc, char** argv) {
  Program program("stability", "Measures how routing changes under noise, or with --baseline between two models.");
  std::filesystem::path text;
  std::filesystem::path json;
  std::filesystem::path csv;
  std::filesystem::path token_csv;
  std::filesystem::path html;
  std::string scale = "absolute";
  const std::map<std::string, gf::NoiseScale> scales{{"absolute", gf::NoiseScale::absolute},
                                                     {"embedding", gf::NoiseScale::embedding_norm},
                                                     {"rms", gf::NoiseScale::layer_rms}};
  gf::NoiseOptions noise;
  gf::StabilityOptions options;
  std::size_t context = 512;
  CLI::App& flags = program.flags;
  flags.add_option("--text", text, "A UTF-8 file")->required();
  CLI::Option* baseline = program.add_comparison_flags();
  flags.add_option("--sigma", noise.sigmas, "The noise's standard deviations, such as 0.01,0.1")
      ->delimiter(',')
      ->check(CLI::Number)
      ->excludes(baseline);
  flags
      .add_option("--scale", scale,
                  "Uses sigma as given, or scales it by the embeddings' mean norm or each layer's input RMS")
      ->check(CLI::IsMember(scales))
      ->excludes(baseline);
  flags.add_option("--samples", noise.samples, "The number of noise samples for each sigma")
      ->check(is_count)
      ->excludes(baseline);
  flags.add_option("--seed", noise.seed, "The same seed gives the same noise")->excludes(baseline);
  flags.add_option("--from-layer", noise.from_layer, "Adds noise at this layer only, and propagates it to the logits")
      ->check(is_count)
      ->excludes(baseline);
  flags.add_option("--context", context, "The window length, in tokens")->check(CLI::Range(1, 1 << 30));
  flags.add_option("--kept-tokens", options.kept_tokens, "Reports per-token results for the first N tokens")
      ->check(is_count);
  flags.add_option("--json", json, "Writes the whole report to this JSON file");
  flags.add_option("--csv", csv, "Writes a CSV file with a line for each layer and sigma");
  flags.add_option("--token-csv", token_csv, "Writes a CSV file with a line for each layer, sigma and kept token");
  flags.add_option("--html", html, "Writes an HTML page with charts");

  return program.run(argc, argv, [&] {
    program.check_outputs({json, csv, token_csv, html}, {text});
    const gf::Tokenizer tokenizer = program.tokenizer();
    const std::string words = read_prose(text);
    if (words.empty()) throw gf::InputError(utf8_of(text) + ": the text is empty");
    const std::vector<gf::Token> tokens = tokenizer.encode(words);
    const gf::AnyModel model = program.load();
    const std::optional<gf::AnyModel> other = program.load_baseline(model);
    noise.scale = scales.at(scale);
    options.session = program.session(context);
    options.progress = progress_bar("measuring");
    const auto start = std::chrono::steady_clock::now();
    const gf::StabilityReport report = other ? gf::compare_routing(*other, model, tokens, options)
                                             : gf::measure_stability(model, tokens, noise, options);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;

    const gf::TokenLabel label = [&](std::size_t position) { return text_of(tokenizer, tokens[position]); };
    print_table(report, label);
    std::cout << "Measured in " << time.count() << " s\n";
    if (!json.empty()) gf::save_text(gf::to_json(report, label), json);
    if (!csv.empty()) gf::save_text(gf::to_csv(report), csv);
    if (!token_csv.empty()) gf::save_text(gf::to_token_csv(report, label), token_csv);
    if (!html.empty()) gf::save_text(gf::to_html(report, label), html);
  });
}
