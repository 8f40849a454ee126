// Chooses how many drafted tokens a pass checks. It is told the costs and outcomes, and sees no clock and no session.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <optional>
#include <utility>

#include "../../core/function_ref.hpp"

namespace gatefold::detail {

/// Takes the draft length with the most expected tokens per second. One policy serves one answer. Inside, the unit of
/// time is a plain pass, which is one over a single token.
class DraftPolicy {
 public:
  static constexpr std::size_t longest = 31;

  /// One call of the drafter.
  struct Guess {
    std::optional<double> confidence;  ///< empty if it had no token
    double seconds;
  };

  /// Calls `ask` for one more token while that may pay, at most `limit` times. Returns how many of them to check.
  std::size_t choose(std::size_t limit, FunctionRef<Guess()> ask) {
    pause_if_losing();
    if (!plain_.seconds || pause_ > 0) return 0;
    const double unit = *plain_.seconds;
    limit = std::min(limit, longest);
    constexpr double margin = 1.1;  // for the noise in all these estimates
    Outlook outlook;
    Outlook best;
    while (outlook.length < limit) {
      const Guess guess = ask();
      // The first call after a pause reads all that the drafter has missed, which says nothing of later calls.
      if (!std::exchange(catching_up_, false)) {
        asking_.add(guess.seconds);
        credit_ -= guess.seconds / unit;
      }
      if (!guess.confidence) break;
      const double chance = chance_of(*guess.confidence);
      outlook.extend(chance);
      const double needed = rate(best, outlook.length) * (best.length == 0 ? margin : 1);
      if (rate(outlook, outlook.length) > needed) best = outlook;
      if (!may_beat(std::max(needed, rate(best, outlook.length)), outlook, is_cheap() ? 1 : chance, limit)) break;
    }
    return best.length;
  }

  /// A pass has run over one token and `drafted` more.
  void record_pass(std::size_t drafted, double seconds) {
    // Old measurements fade, so that a length which lost is tried again.
    for (Evidence& evidence : exponents_) evidence.fade(0.995);
    if (drafted == 0) return plain_.add(seconds);
    const auto rows = static_cast<double>(drafted + 1);
    const double cost = std::clamp(seconds / plain_.seconds.value_or(1), 1.0, 1.5 * rows);
    exponents_[class_of(drafted)].add(std::log(cost) / std::log(rows));
    credit_ -= cost - 1;
  }

  /// Taking back a rejected draft has cost this time. It is more than nothing only for a model with recurrent state.
  void record_undo(double seconds) {
    undo_.add(seconds / plain_.seconds.value_or(1));
    undo_.fade(0.9);
    credit_ -= seconds / plain_.seconds.value_or(1);
  }

  /// A guess was right or wrong, after all before it were right. That is also known of the first that was not checked.
  void record_guess(double confidence, bool right) {
    Evidence& evidence = errors_[level_of(confidence)];
    evidence.fade(guess_fading);
    evidence.add((right ? 1 : 0) - confidence);
  }

  /// A token was generated. If it was `drafted`, it needed no pass of its own.
  void record_token(bool drafted) {
    if (pause_ > 0) --pause_;
    credit_ = std::min(credit_ + (drafted ? 1 : 0), most_credit);
    if (credit_ == most_credit) next_pause_ = first_pause;
  }

 private:
  static constexpr double guess_fading = 0.98;
  static constexpr double first_credit = 3;
  static constexpr double most_credit = 12;
  static constexpr std::size_t first_pause = 64;

  /// A running mean that an interruption by the system cannot move far.
  struct Duration {
    std::optional<double> seconds;

    void add(double taken) {
      taken = std::max(taken, 1e-9);
      const double before = seconds.value_or(taken);
      seconds = taken < before / 2 ? 1.5 * taken : before + (std::min(taken, 2 * before) - before) / 4;
    }
  };

  /// Measurements, of which the older ones count less.
  struct Evidence {
    double sum = 0;
    double count = 0;

    void add(double value) {
      sum += value;
      count += 1;
    }

    void fade(double factor) {
      sum *= factor;
      count *= factor;
    }

    /// As if `prior` had been measured `weight` times too.
    [[nodiscard]] double mean(double prior, double weight) const { return (sum + weight * prior) / (count + weight); }
  };

  /// What checking the first tokens of a draft would give.
  struct Outlook {
    std::size_t length = 0;
    double tokens = 1;     // expected
    double all_right = 1;  // the probability

    void extend(double chance) {
      ++length;
      all_right *= chance;
      tokens += all_right;
    }
  };

  static std::size_t class_of(std::size_t drafted) { return static_cast<std::size_t>(std::bit_width(drafted)); }

  /// The levels are closer near 1, where a small difference changes the best length most.
  static std::size_t level_of(double confidence) {
    return static_cast<std::size_t>(-2 * std::log2(std::max(1 - confidence, 0.025)));
  }

  [[nodiscard]] double chance_of(double confidence) const {
    // The drafter's own word counts as four guesses at first, and less as they come in.
    const Evidence& errors = errors_[level_of(confidence)];
    return std::clamp(confidence + errors.mean(0, 4 * (1 - errors.count * (1 - guess_fading))), 0.0, 1.0);
  }

  [[nodiscard]] double asking_cost() const { return asking_.seconds.value_or(0) / plain_.seconds.value_or(1); }
  [[nodiscard]] bool is_cheap() const { return asking_.seconds && asking_cost() < 0.01; }

  /// A cheap drafter is asked even then, since its guesses show for free when drafts would pay again.
  void pause_if_losing() {
    if (credit_ >= 0) return;
    credit_ = first_credit;
    if (is_cheap()) return;
    pause_ = std::exchange(next_pause_, std::min(2 * next_pause_, 8 * first_pause));
    catching_up_ = true;
  }

  /// Tokens for each unit of time, if the drafter was called `asked` times.
  [[nodiscard]] double rate(const Outlook& outlook, std::size_t asked) const {
    // A pass over n rows costs n to some power. That is about 0.6 for Granite in q8, and less for a dense model.
    const double exponent = exponents_[class_of(outlook.length)].mean(0.6, 0.5);
    const double pass = std::pow(static_cast<double>(outlook.length + 1), exponent);
    const double undo = (1 - outlook.all_right) * undo_.mean(0, 0.1);
    return outlook.tokens / (pass + undo + static_cast<double>(asked) * asking_cost());
  }

  /// Whether a longer draft would be faster than `needed`, if each further token were right with this chance.
  [[nodiscard]] bool may_beat(double needed, Outlook outlook, double chance, std::size_t limit) const {
    while (outlook.length < limit) {
      outlook.extend(chance);
      if (rate(outlook, outlook.length) > needed) return true;
    }
    return false;
  }

  Duration plain_;
  Duration asking_;
  std::array<Evidence, 6> exponents_{};  // by `class_of`
  std::array<Evidence, 11> errors_{};    // of the drafter's confidence, by `level_of`
  Evidence undo_;
  double credit_ = first_credit;  // the time that drafting may still lose
  std::size_t pause_ = 0;         // in tokens
  std::size_t next_pause_ = first_pause;
  bool catching_up_ = true;
};

}  // namespace gatefold::detail
