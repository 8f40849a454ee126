// An observer that gives a model's time by layer.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../core/error.hpp"
#include "../module/observer.hpp"
#include "type_name.hpp"

namespace gatefold {

/// One line of a `Profile`: a layer, or a kind of work that a layer has announced with `Pass::begin_work`.
struct ProfileEntry {
  std::string name;                    ///< the kind of a layer of ours, the type of any other, or the work's label
  std::size_t depth = 0;               ///< 0 for the model, 1 for what that runs, and so on
  std::optional<std::size_t> layer{};  ///< the index, if it is one of a stack's numbered layers
  bool is_work = false;                ///< it is a kind of work
  std::size_t calls = 0;               ///< how often it began
  double seconds = 0;                  ///< with all that it runs
  double own_seconds = 0;              ///< without the entries below it
};

/// Adds up the time of the passes that it observes, and none of the time between them.
///
/// A part has an entry if it is run by a stack, by a block, by `Pass::apply` or by `forward_wanted`. One whose
/// `forward` is called directly counts as its caller, and so do routers and experts. A profile serves one thread at a
/// time, and allocates when it first meets a part.
class Profile : public Observer {
 public:
  /// Gives seconds since any fixed moment.
  using Clock = double (*)() noexcept;

  /// Measures the time that passes.
  Profile() = default;

  /// Measures with another clock, such as the thread's CPU time.
  explicit Profile(Clock clock) : clock_(clock) {
    if (clock == nullptr) fail<InputError>("the profile's clock is null");
  }

  /// Each entry is followed by those below it, in the order in which they first ran.
  [[nodiscard]] std::vector<ProfileEntry> entries() const {
    std::vector<ProfileEntry> list;
    for (const std::size_t model : nodes_[outside].children) append(model, 0, list);
    return list;
  }

  /// The time of all passes.
  [[nodiscard]] double seconds() const {
    double sum = 0;
    for (const Node& node : nodes_) sum += node.entry.own_seconds;
    return sum;
  }

  /// The seconds of all layers together, for each kind of work and for each type of yours. What our blocks and stacks
  /// spend between their parts is under "other".
  [[nodiscard]] std::map<std::string, double> by_kind() const {
    std::map<std::string, double> sums;
    for (const Node& node : nodes_) {
      if (node.entry.calls != 0)
        sums[node.ours && !node.children.empty() ? "other" : node.kind] += node.entry.own_seconds;
    }
    return sums;
  }

  /// A line of text for each entry down to that depth, with its milliseconds, share and calls.
  [[nodiscard]] std::string table(std::size_t depth = SIZE_MAX) const {
    const double total = seconds();
    std::string text = "          ms   share    calls  layer\n";
    for (const ProfileEntry& entry : entries()) {
      if (entry.depth > depth) continue;
      text += column(1e3 * entry.seconds, 3, 12) + column(total > 0 ? 100 * entry.seconds / total : 0, 1, 7) + '%' +
              column(static_cast<double>(entry.calls), 0, 9);
      text.append(2 + 2 * entry.depth, ' ');
      if (entry.layer) text += detail::concat(*entry.layer, ": ");
      text += (entry.is_work ? detail::concat("(", entry.name, ")") : entry.name) + '\n';
    }
    return text;
  }

  /// Forgets all entries, as after a warm-up. Throws `InputError` during a pass.
  void reset() {
    if (!running_.empty()) fail<InputError>("a profile cannot be reset during a pass");
    nodes_.assign(1, {});
  }

  /// A class that overrides this must call it.
  void on_input(std::size_t layer, View<float, dynamic, dynamic> /*rows*/) override {
    if (running_.empty()) return;
    charge();
    running_.back().work = running_.back().part;
    next_layer_ = layer;
  }

  /// A class that overrides this must call it.
  void on_work(std::size_t /*layer*/, std::string_view kind) override {
    if (running_.empty()) return;
    charge();
    const std::size_t part = running_.back().part;
    std::size_t work = find_child(part, [&](const Node& node) { return node.entry.is_work && node.kind == kind; });
    if (work == outside)
      work = add_child(part, {.entry = {.name = std::string(kind), .is_work = true}, .kind = std::string(kind)});
    ++nodes_[work].entry.calls;
    running_.back() = {.part = part, .work = work, .just_announced = true};
  }

  /// @private
  void on_enter_part(const detail::RunningPart& part) override {
    charge();
    const Frame caller = running_.empty() ? Frame{} : running_.back();
    const std::optional<std::size_t> layer = std::exchange(next_layer_, std::nullopt);
    std::size_t own = find_child(caller.part, [&](const Node& node) {
      return node.address == part.address && node.signature == part.signature && node.entry.layer == layer;
    });
    if (own == outside) own = add_child(caller.part, describe(part, layer, caller));
    if (!running_.empty()) running_.back().just_announced = false;
    running_.push_back({.part = own, .work = own});
    ++nodes_[own].entry.calls;
  }

  /// @private
  void on_leave_part() noexcept override {
    charge();
    if (!running_.empty()) running_.pop_back();
    next_layer_.reset();
  }

 private:
  static constexpr std::size_t outside = 0;  // the node whose children are the models

  struct Node {
    ProfileEntry entry{};
    std::string kind{};  // its key in `by_kind`
    const void* address = nullptr;
    const char* signature = nullptr;
    bool ours = false;
    bool wrapper = false;  // an `AnyLayer`, which is shown as the layer that it holds
    std::vector<std::size_t> children{};
  };

  struct Frame {
    std::size_t part = outside;
    std::size_t work = outside;  // the node that is charged: the part, or its latest kind of work
    bool just_announced = false;
  };

  static double steady_seconds() noexcept {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
  }

  /// Written by hand, so that the program's locale does not matter.
  static std::string column(double value, std::size_t decimals, std::size_t width) {
    std::string digits = detail::concat(std::llround(std::max(value, 0.0) * std::pow(10, decimals)));
    if (digits.size() <= decimals) digits.insert(0, decimals + 1 - digits.size(), '0');
    if (decimals != 0) digits.insert(digits.size() - decimals, 1, '.');
    return std::string(width - std::min(width - 1, digits.size()), ' ') + digits;
  }

  void charge() noexcept {
    const double now = clock_();
    if (!running_.empty()) nodes_[running_.back().work].entry.own_seconds += now - since_;
    since_ = now;
  }

  template <class Matches>
  [[nodiscard]] std::size_t find_child(std::size_t parent, Matches matches) const {
    for (const std::size_t child : nodes_[parent].children) {
      if (matches(nodes_[child])) return child;
    }
    return outside;
  }

  std::size_t add_child(std::size_t parent, Node node) {
    nodes_.push_back(std::move(node));
    nodes_[parent].children.push_back(nodes_.size() - 1);
    return nodes_.size() - 1;
  }

  /// Whether a layer of ours that begins now does its caller's work, as the `Linear` of a router does. A block
  /// announces its norms, but not its branches.
  [[nodiscard]] bool is_step_of(const Frame& caller) const {
    const Node& owner = nodes_[caller.part];
    if (caller.work != caller.part) return caller.just_announced || !owner.entry.name.ends_with("NormBlock");
    return caller.part != outside && (!owner.ours || owner.kind != owner.entry.name);
  }

  [[nodiscard]] Node describe(const detail::RunningPart& part, std::optional<std::size_t> layer,
                              const Frame& caller) const {
    constexpr std::string_view our_namespace = "gatefold::";
    std::string name = detail::type_in_signature(part.signature);
    const bool ours = name.starts_with(our_namespace);
    if (ours) name = part.kind.empty() ? name.substr(0, name.find('<')).substr(our_namespace.size()) : part.kind;
    std::string kind = ours && !layer && is_step_of(caller) ? nodes_[caller.work].kind : name;
    const bool wrapper = ours && name == "AnyLayer";
    return {{.name = std::move(name), .layer = layer}, std::move(kind), part.address, part.signature, ours, wrapper};
  }

  /// Returns the node's seconds.
  double append(std::size_t index, std::size_t depth, std::vector<ProfileEntry>& list) const {
    const Node& node = nodes_[index];
    const std::size_t place = list.size();
    const bool shown = !node.wrapper || node.children.size() != 1;
    if (shown) list.push_back(node.entry);
    double seconds = node.entry.own_seconds;
    for (const std::size_t child : node.children) seconds += append(child, shown ? depth + 1 : depth, list);
    if (!shown) list[place].own_seconds += node.entry.own_seconds;
    list[place].layer = node.entry.layer;
    list[place].depth = depth;
    list[place].seconds = seconds;
    return seconds;
  }

  Clock clock_ = steady_seconds;
  std::vector<Node> nodes_{1};
  std::vector<Frame> running_;
  std::optional<std::size_t> next_layer_;
  double since_ = 0;
};

}  // namespace gatefold
