// The flags with which `score` ranks experts, and masks the least useful.
#pragma once

#include <algorithm>
#include <gatefold/analysis.hpp>
#include <sstream>

#include "program.hpp"

struct Pruning {
  std::size_t count = 0;
  std::size_t groups = 1;
  std::string by = "output";
  std::filesystem::path text;
  std::filesystem::path ranking;
  std::filesystem::path folder;

  void add_flags(CLI::App& flags) {
    CLI::Option* prune = flags.add_option("--prune", count, "Masks the N least useful experts of each layer")
                             ->check(is_count)
                             ->excludes("--mask-experts");
    flags.add_option("--prune-groups", groups, "The router's n_group; each group loses the same number of experts")
        ->check(is_count)
        ->needs(prune);
    flags.add_option("--rank-by", by, "Ranks experts by their token count (load) or their output's norm (output)")
        ->check(CLI::IsMember({"load", "output"}));
    flags.add_option("--rank-text", text, "The UTF-8 text to rank the experts on (default: the input)");
    flags.add_option("--ranking", ranking, "Writes each expert's load and output to this CSV file, best first");
    flags.add_option("--save", folder,
                     "Saves the model to this folder, with masked experts removed and --experts-per-token applied");
  }

  [[nodiscard]] bool ranks() const { return count != 0 || !ranking.empty(); }

  /// Runs the ids in windows of `context`, and masks the least useful experts in `options`.
  void rank(const gf::AnyModel& model, std::span<const gf::Token> ids, std::span<const gf::Token> source,
            std::size_t context, gf::SessionOptions& options) const {
    if (ids.empty()) throw gf::InputError("the text to rank the experts on is empty");
    gf::UsageCounter use;
    gf::SessionOptions observed = options;
    observed.observer = &use;
    observed.context = std::max(std::min(context, ids.size()), source.size());
    gf::Session session{model, observed};
    if (!source.empty()) session.set_source(source);
    const gf::Progress progress = progress_bar("ranking");
    for (std::size_t at = 0; at < ids.size(); progress(at, ids.size())) {
      const std::span window = ids.subspan(at, std::min(context, ids.size() - at));
      session.reset();
      session.forward(window);
      at += window.size();
    }
    const gf::Usefulness measure = by == "load" ? gf::Usefulness::load : gf::Usefulness::output;
    for (const gf::ExpertId& id : use.least_useful(count, measure, groups)) options.masked_experts.push_back(id);
    std::ostringstream csv;
    csv << "layer,expert,load,output\r\n";
    for (const gf::ExpertUsage& one : use.ranked(measure))
      csv << one.id.layer << ',' << one.id.expert << ',' << one.load << ',' << one.output << "\r\n";
    if (!ranking.empty()) gf::save_text(csv.str(), ranking);
  }
};
