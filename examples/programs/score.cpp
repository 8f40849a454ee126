// Writes the logits or an encoder's rows for some tokens, or prints their perplexity.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <gatefold/analysis.hpp>
#include <iostream>
#include <sstream>

#include "program.hpp"
#include "pruning.hpp"

namespace {

std::vector<gf::Token> read_ids(const std::filesystem::path& path) {
  std::istringstream words(gf::load_text(path));
  std::vector<gf::Token> ids;
  for (std::string word; words >> word;) {
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), ids.emplace_back());
    if (error != std::errc() || end != word.data() + word.size()) {
      throw gf::InputError(utf8_of(path) + ": word " + std::to_string(ids.size()) +
                           " is not a token id; expected whole numbers between blanks, in UTF-8");
    }
  }
  return ids;
}

/// -log softmax(logits)[token]
double surprise(std::span<const float> logits, gf::Token token) {
  const double largest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  return std::log(sum) + largest - logits[static_cast<std::size_t>(token)];
}

using Session = gf::Session<gf::AnyModel>;

struct Cost {
  double perplexity = 0;
  double baseline_perplexity = 0;
  double divergence = 0;
};

/// Every token but the first is predicted once, from those before it in its window. Each window begins `stride` after
/// the one before.
Cost cost_of(Session& session, Session* baseline, std::span<const gf::Token> ids, std::size_t stride) {
  constexpr std::size_t step = 256;  // rows of logits in memory at once
  const std::size_t vocabulary = session.model().vocabulary();
  if (ids.size() < 2) throw gf::InputError("perplexity needs two tokens or more, not " + std::to_string(ids.size()));
  for (const gf::Token id : ids) {  // the session sees an id only after it has been a target, and the last one never
    if (static_cast<std::size_t>(id) >= vocabulary) {
      throw gf::InputError("the token id " + std::to_string(id) + " is out of range: the vocabulary has " +
                           std::to_string(vocabulary));
    }
  }
  const gf::Progress progress = progress_bar("scoring");
  const std::size_t targets = ids.size() - 1;
  Cost sums;
  for (std::size_t start = 0, at = 0; at < targets; start += stride) {
    for (Session* own : {&session, baseline}) {
      if (own != nullptr) own->reset();
      if (own != nullptr && at > start) own->forward(ids.subspan(start, at - start));
    }
    for (const std::size_t end = std::min(targets, start + session.context()); at < end; progress(at, targets)) {
      const std::span part = ids.subspan(at, std::min(step, end - at));
      const auto logits = session.forward_all(part);
      const auto expected = baseline != nullptr ? baseline->forward_all(part) : Session::Rows();
      if (baseline != nullptr)
        sums.divergence += gf::kl_divergence(expected, logits) * static_cast<double>(part.size());
      for (std::size_t row = 0; row < part.size(); ++row) {
        sums.perplexity += surprise({&logits(row, 0), vocabulary}, ids[++at]);
        if (baseline != nullptr) sums.baseline_perplexity += surprise({&expected(row, 0), vocabulary}, ids[at]);
      }
    }
  }
  const auto count = static_cast<double>(targets);
  return {std::exp(sums.perplexity / count), std::exp(sums.baseline_perplexity / count), sums.divergence / count};
}

}  // namespace

int main(int argc, char** argv) {
  Program program("score", "Prints a text's perplexity or, with --out, writes the logits of each position.");
  std::filesystem::path ids_file;
  std::filesystem::path text_file;
  std::filesystem::path decoder_file;
  std::filesystem::path out;
  std::size_t context = 2048;
  std::optional<std::size_t> stride;
  Pruning pruning;
  CLI::Option_group* input = program.flags.add_option_group("Input");
  input->add_option("--ids", ids_file, "A file of token ids, separated by whitespace");
  input->add_option("--text", text_file, "A UTF-8 file");
  input->require_option(1);
  program.flags.add_option("--decoder-ids", decoder_file,
                           "For an encoder-decoder: a file of the decoder's ids, beginning with its start token");
  CLI::Option* to_file = program.flags.add_option(
      "--out", out, "Writes the tensor `logits`, or an encoder's `hidden`, to this safetensors file");
  const CLI::Range is_length(1LL, 1LL << 30);
  program.flags.add_option("--context", context, "The window length for the perplexity, in tokens")
      ->check(is_length)
      ->excludes(to_file);
  program.flags.add_option("--stride", stride, "Tokens between the starts of two windows (default: --context)")
      ->check(is_length)
      ->excludes(to_file);
  program.add_comparison_flags()->excludes(to_file);
  pruning.add_flags(program.flags);

  return program.run(argc, argv, [&] {
    if (stride > context) throw gf::InputError("--stride is longer than --context, so tokens would be left out");
    if (!pruning.ranks() && program.flags.count("--rank-text") + program.flags.count("--rank-by") != 0) {
      throw gf::InputError("--rank-text and --rank-by need --prune or --ranking");
    }
    program.check_outputs({out, pruning.ranking}, {ids_file, text_file, decoder_file, pruning.text}, pruning.folder);
    std::vector<gf::Token> ids =
        ids_file.empty() ? program.tokenizer().encode(gf::load_text(text_file)) : read_ids(ids_file);
    const bool paired = !decoder_file.empty();
    const std::vector<gf::Token> source =
        paired ? std::exchange(ids, read_ids(decoder_file)) : std::vector<gf::Token>();
    const std::vector<gf::Token> ranked_on =
        pruning.text.empty() ? ids : program.tokenizer().encode(gf::load_text(pruning.text));
    if (!pruning.folder.empty()) program.merge_adapter();
    const gf::AnyModel model = program.load();
    const std::size_t longest = std::max(ids.size(), source.size());
    gf::SessionOptions options = program.session(out.empty() && !paired ? std::min(context, longest) : longest);
    if (Session(model, options).takes_source() != paired) {
      throw gf::InputError(paired ? "--decoder-ids is for an encoder-decoder"
                                  : "an encoder-decoder needs --decoder-ids");
    }
    if (out.empty() && !model.generates()) throw gf::InputError("an encoder has no perplexity: name a file with --out");
    if (pruning.ranks()) pruning.rank(model, ranked_on, source, context, options);
    if (!pruning.folder.empty()) {
      gf::save(model, pruning.folder,
               {.without_experts = options.masked_experts, .top_k = options.top_k, .progress = progress_bar("saving")});
    }

    Session session{model, options};
    if (paired) session.set_source(source);
    if (out.empty()) {
      const std::optional<gf::AnyModel> other = program.load_baseline(model);
      std::optional<Session> baseline;
      if (other)
        baseline.emplace(*other, gf::SessionOptions{.context = options.context,
                                                    .threads = options.threads,
                                                    .executor = options.executor,
                                                    .simd = options.simd});
      if (baseline && paired) baseline->set_source(source);
      const Cost cost = cost_of(session, baseline ? &*baseline : nullptr, ids,
                                std::min(stride.value_or(session.context()), session.context()));
      std::cout << "perplexity " << cost.perplexity << '\n';
      if (baseline)
        std::cout << "baseline perplexity " << cost.baseline_perplexity << "\nKL divergence " << cost.divergence
                  << '\n';
    } else {
      gf::save_tensor(session.forward_all(ids, {.progress = progress_bar("scoring")}), out,
                      model.generates() ? "logits" : "hidden");
    }
  });
}
