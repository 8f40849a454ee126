// Saves a checkpoint, with its tokenizer, as one file that opens at once.
#include <gatefold/analysis.hpp>
#include <iostream>

#include "program.hpp"

namespace {

/// Pieces of the text at even distances, of `most` tokens in all. Each has the special tokens that a text gets.
std::vector<std::vector<gf::Token>> samples_of(const gf::Tokenizer& tokenizer, const std::filesystem::path& path,
                                               std::size_t length, std::size_t most) {
  const std::string text = read_prose(path);
  const std::vector<gf::Token> whole = tokenizer.encode(text);
  const std::vector<gf::Token> plain = tokenizer.encode(text, {.add_special_tokens = false});
  if (plain.empty()) throw gf::InputError(utf8_of(path) + ": has no text to calibrate with");
  if (plain.size() < 2048)
    std::cerr << "pack: the text has only " << plain.size() << " tokens, so the calibration will gain little\n";
  const auto first = std::search(whole.begin(), whole.end(), plain.begin(), plain.end());
  const auto last = first == whole.end() ? first : first + std::ssize(plain);
  const std::size_t special = whole.size() - static_cast<std::size_t>(last - first);

  const std::size_t each = std::min(length > special ? length - special : 1, most);
  const std::size_t pieces = (plain.size() + each - 1) / each;
  std::vector<std::vector<gf::Token>> samples(std::min(pieces, most / each));
  for (std::size_t at = 0; std::vector<gf::Token> & sample : samples) {
    const std::span rest = std::span(plain).subspan(at++ * pieces / samples.size() * each);
    sample.assign(whole.begin(), first);
    sample.insert(sample.end(), rest.begin(), rest.begin() + static_cast<std::ptrdiff_t>(std::min(each, rest.size())));
    sample.insert(sample.end(), last, whole.end());
  }
  return samples;
}

gf::Calibration calibration_from(const Program& program, const std::filesystem::path& text, std::size_t most) {
  if (program.weights() != "q6" && program.weights() != "q4" && program.weights() != "q3")
    throw gf::InputError("--calibrate needs --weights q6, q4 or q3");
  const gf::Tokenizer tokenizer = program.tokenizer();
  const gf::AnyModel model = program.load_as("q8");
  const gf::SessionOptions session = program.session();
  const std::size_t length = std::min<std::size_t>(512, gf::Session(model, session).context());
  return gf::calibrate(model, samples_of(tokenizer, text, length, most),
                       {.session = session, .progress = progress_bar("calibrating")});
}

}  // namespace

int main(int argc, char** argv) {
  Program program("pack",
                  "Saves the model, in the format of --weights, as one packed file that loads without conversion.");
  std::filesystem::path out;
  std::filesystem::path text;
  std::size_t most_tokens = 65536;
  bool no_tokenizer = false;
  program.flags.add_option("--out", out, "The file to write")->required();
  program.flags.add_flag("--no-tokenizer", no_tokenizer, "Leaves the tokenizer out");
  CLI::Option* calibrate =
      program.flags.add_option("--calibrate", text, "Rounds the weights with the help of this UTF-8 text")
          ->check(CLI::ExistingFile)
          ->excludes("--expert-memory");
  program.flags.add_option("--calibration-tokens", most_tokens, "The most tokens to take from it (default: 65536)")
      ->check(CLI::Range(1, INT32_MAX))
      ->needs(calibrate);

  return program.run(argc, argv, [&] {
    program.check_outputs({out}, {text});
    program.merge_adapter();
    const gf::AnyModel model = text.empty()
                                   ? program.load()
                                   : program.load_as(program.weights(), calibration_from(program, text, most_tokens));
    gf::save_packed(model, out,
                    {.tokenizer = no_tokenizer ? "" : program.checkpoint(), .progress = progress_bar("saving")});
  });
}
