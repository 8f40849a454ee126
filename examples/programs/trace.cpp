// Records how a model routes texts, and replays such a record against caches of several sizes.
#include <iomanip>
#include <iostream>

#include "program.hpp"

int main(int argc, char** argv) {
  Program program("trace", "Records a routing trace, or replays one and prints the expert cache's miss rates.");
  std::vector<std::filesystem::path> files;
  std::filesystem::path out;
  std::filesystem::path recorded;
  std::vector<double> shares{0.125, 0.25, 0.5, 0.75};
  std::size_t context = 512;
  gf::TraceOptions options;
  program.flags.get_option("--model")->required(false);
  CLI::Option* text = program.flags.add_option("--text", files, "The UTF-8 files to record")->default_str("");
  text->needs(program.flags.add_option("--out", out, "The safetensors file to write")->needs(text));
  program.flags.add_option("--context", context, "Splits the texts into sequences of this many tokens")
      ->check(CLI::Range(1, 1 << 30));
  program.flags
      .add_option("--states", options.states,
                  "Also stores the routers' inputs for N tokens, to fit the linear predictor")
      ->check(is_count);
  CLI::Option* replay =
      program.flags.add_option("--replay", recorded, "The trace to replay; needs no model")->excludes(text);
  program.flags.add_option("--shares", shares, "The cache sizes to try, as fractions of all experts")
      ->delimiter(',')
      ->needs(replay);

  return program.run(argc, argv, [&] {
    if (!recorded.empty()) {
      const std::vector<gf::MissRates> all = gf::replay_trace(recorded, shares);
      std::cout << "experts     lru  forecast  belady\n" << std::fixed << std::setprecision(1);
      for (const gf::MissRates& rates : all) {
        std::cout << std::setw(7) << rates.experts << std::setw(7) << 100 * rates.lru << '%' << std::setw(9)
                  << 100 * rates.forecast << '%' << std::setw(7) << 100 * rates.belady << "%\n";
      }
      return;
    }
    if (files.empty() || program.checkpoint().empty())
      throw gf::InputError("give --model, --text and --out, or --replay");
    program.check_outputs({out}, files);
    const gf::Tokenizer tokenizer = program.tokenizer();
    std::vector<std::vector<gf::Token>> texts;
    for (const std::filesystem::path& file : files) {
      const std::string prose = read_prose(file);
      if (prose.empty()) throw gf::InputError(utf8_of(file) + ": is empty");
      texts.push_back(tokenizer.encode(prose));
    }
    const gf::AnyModel model = program.load();
    options.session = program.session(context);
    options.progress = progress_bar("recording");
    gf::record_trace(model, texts, out, options);
  });
}
