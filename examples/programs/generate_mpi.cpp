// Continues a prompt with the experts spread over the ranks of an MPI job: mpirun -n 2 generate_mpi --prompt TEXT
#include <chrono>
#include <gatefold/mpi.hpp>
#include <iostream>

#include "program.hpp"

int main(int argc, char** argv) {
  Program program("generate_mpi",
                  "Prints the greedy continuation of a prompt. Each rank holds a share of the experts.");
  std::string prompt;
  gf::GenerateOptions options;
  gf::SpreadOptions spread;
  program.flags.add_option("--prompt", prompt, "The text to continue")->required();
  program.flags.add_option("--max-tokens", options.max_tokens, "The maximum number of new tokens")
      ->check(is_count)
      ->default_str("");
  program.flags.add_option("--trace", spread.trace, "A routing trace, to balance the experts' load across the ranks");

  return program.run(argc, argv, [&] {
    if (program.streams()) throw gf::InputError("experts are either spread or streamed; leave --expert-memory out");
    const gf::AnyModel model = program.load(gf::spread(spread));
    const gf::ExpertRanks ranks(model);
    std::cerr << "rank " + std::to_string(ranks.rank()) + ": " + std::to_string(ranks.expert_bytes()) +
                     " bytes of experts\n";
    try {
      if (ranks.rank() != 0) return ranks.serve(program.session());
      const gf::Tokenizer tokenizer = program.tokenizer();
      gf::Session session{model, program.session_for(model, tokenizer.encode(prompt).size())};
      const auto start = std::chrono::steady_clock::now();
      gf::generate(session, tokenizer, prompt, options,
                   [](std::string_view text) { return static_cast<bool>(std::cout << text << std::flush); });
      std::cout << '\n';
      const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
      const gf::RankTraffic traffic = ranks.traffic();
      std::cerr << session.position() << " tokens in " << time.count() << " s: " << traffic.exchanges
                << " round trips, " << traffic.sent_bytes << " bytes out, " << traffic.received_bytes << " back\n";
    } catch (const gf::Error& error) {
      ranks.stop(error.what());
      throw;
    }
  });
}
