// Which experts a text uses, and which it could do without.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "../core/finite.hpp"
#include "../core/inline.hpp"
#include "../module/observer.hpp"
#include "../module/pass.hpp"

namespace gatefold {

/// What experts are ranked by.
enum class Usefulness : std::uint8_t {
  load,    ///< how many rows went to them
  output,  ///< the summed length of what they added to those rows
};

/// One line of `UsageCounter::ranked`.
struct ExpertUsage {
  ExpertId id;           ///< which one
  std::size_t load = 0;  ///< the rows that went to it
  double output = 0;     ///< Σ |weight| · ‖its output‖ over those rows
};

/// An observer that adds up what each expert does.
class UsageCounter : public Observer {
 public:
  /// Every expert of every layer that has run: by layer, and within each the most useful first.
  [[nodiscard]] std::vector<ExpertUsage> ranked(Usefulness by = Usefulness::output) const;

  /// The last `count` of each layer, for `masked_experts`. For a router with groups, `groups` takes equally many from
  /// each. Throws `InputError` if no layer has experts, or one would keep none.
  [[nodiscard]] std::vector<ExpertId> least_useful(std::size_t count, Usefulness by = Usefulness::output,
                                                   std::size_t groups = 1) const;

  void on_routes(std::size_t layer, Routes routes) override {
    std::vector<ExpertUsage>& experts = layers_[layer];
    while (experts.size() < routes.expert_count) experts.push_back({.id = {layer, experts.size()}});
  }

  void on_expert_output(std::size_t layer, const ExpertOutput& output) override {
    double squares = 0;
    for (const double value : output.values) squares += value * value;
    ExpertUsage& usage = layers_.at(layer).at(output.expert);
    const double length = std::abs(output.weight) * std::sqrt(squares);
    if (!is_finite(length))
      fail<InputError>("the output of expert ", output.expert, " of layer ", layer, " is not finite");
    ++usage.load;
    usage.output += length;
  }

 private:
  std::map<std::size_t, std::vector<ExpertUsage>> layers_;
};

#ifndef GATEFOLD_COMPILED_IO
GATEFOLD_INLINE std::vector<ExpertUsage> UsageCounter::ranked(Usefulness by) const {
  std::vector<ExpertUsage> all;
  for (const auto& [layer, experts] : layers_) all.insert(all.end(), experts.begin(), experts.end());
  std::sort(all.begin(), all.end(), [by](const ExpertUsage& a, const ExpertUsage& b) {
    if (a.id.layer != b.id.layer) return a.id.layer < b.id.layer;
    const auto worth = [by](const ExpertUsage& own) {
      return by == Usefulness::load ? static_cast<double>(own.load) : own.output;
    };
    return worth(a) != worth(b) ? worth(a) > worth(b) : a.id < b.id;
  });
  return all;
}

GATEFOLD_INLINE std::vector<ExpertId> UsageCounter::least_useful(std::size_t count, Usefulness by,
                                                                 std::size_t groups) const {
  if (layers_.empty()) fail<InputError>("no router has run, so there are no experts to rank");
  std::map<ExpertId, std::size_t> taken;  // by layer and group
  std::vector<ExpertId> chosen;
  std::vector<ExpertUsage> all = ranked(by);
  std::reverse(all.begin(), all.end());
  for (const ExpertUsage& usage : all) {
    const auto [layer, expert] = usage.id;
    const std::size_t experts = layers_.at(layer).size();
    if (count >= experts) fail<InputError>("layer ", layer, " has ", experts, " experts, and cannot lose ", count);
    if (groups == 0 || experts % groups != 0 || count % groups != 0) {
      fail<InputError>(groups, " groups do not divide both the ", experts, " experts and the ", count, " to lose");
    }
    if (taken[{layer, expert / (experts / groups)}]++ < count / groups) chosen.push_back(usage.id);
  }
  std::sort(chosen.begin(), chosen.end());
  return chosen;
}
#endif

}  // namespace gatefold
