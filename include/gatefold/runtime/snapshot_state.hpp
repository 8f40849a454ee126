// A layer's own `State` for one sequence. It cannot be cut back, so it keeps snapshots to replay from.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "../core/memory.hpp"
#include "../module/sequence.hpp"
#include "../module/state_spec.hpp"

namespace gatefold::detail {

/// It keeps the start, and two snapshots at each of two spacings. The close ones make a rewind by a few tokens cheap.
/// The distant ones are `spacing` apart, so a rewind by that much replays less than three times as many rows.
class SnapshotState final : public SequenceState {
 public:
  static constexpr std::size_t copies = 6;  ///< of the state, with the one in use

  SnapshotState(const StateSpec& spec, std::size_t spacing)
      : type_(spec.type),
        object_(spec.make(spec.layer)),
        bytes_(bytes_of(spec, object_.get())),
        spacing_(spacing),
        snapshots_(Buffer::on_demand((copies - 1) * bytes_)) {
    store(0);
  }

  static std::size_t bytes_of(const StateSpec& spec, void* object) {
    std::size_t bytes = 0;
    spec.type->for_each_field(object, [&](std::span<std::byte> field) { bytes += field.size(); });
    return round_up(bytes, sizeof(std::int32_t));
  }

  [[nodiscard]] void* object() override { return object_.get(); }

  void prepare(std::uint64_t position, std::size_t rows) override {
    constexpr std::size_t close_spacing = 16;  // copying a state costs about as much as one token
    if (position == position_) {
      take_snapshot(3, spacing_);
      if (std::max(snapshot_positions_[3], snapshot_positions_[4]) != position) take_snapshot(1, close_spacing);
    }
    position_ = position + rows;
  }

  [[nodiscard]] std::uint64_t resumable(std::uint64_t position) const override {
    if (position == position_) return position;
    std::uint64_t latest = 0;
    for (const std::uint64_t taken : snapshot_positions_) latest = taken <= position ? std::max(latest, taken) : latest;
    for (const Kept& kept : kept_) latest = kept.position <= position ? std::max(latest, kept.position) : latest;
    return latest;
  }

  void roll_back(std::uint64_t position) override {
    if (position == position_) return;
    const auto* found = std::ranges::find(snapshot_positions_, position);
    if (found != snapshot_positions_.end())
      restore(snapshot(static_cast<std::size_t>(found - snapshot_positions_.begin())));
    for (std::uint64_t& taken : snapshot_positions_) taken = taken > position ? 0 : taken;
    for (Kept& kept : kept_) {
      if (kept.position == position && position != 0) restore(*kept.bytes);
      if (kept.position > position) kept = {};
    }
    position_ = position;
  }

  void keep_snapshot(std::size_t slot, std::uint64_t position) override {
    const auto bytes = std::make_shared<std::vector<std::byte>>(bytes_);
    gather(*bytes);
    kept_.at(slot) = {position, bytes};
  }

  void keep_as_start() override { store(0); }

  void commit() override {
    snapshots_.commit();
    store(0);
  }

  void copy_from(const SequenceState& other) override {
    const auto& original = static_cast<const SnapshotState&>(other);
    original.gather(snapshot(0));
    restore(snapshot(0));
    for (std::size_t slot = 0; slot < snapshot_positions_.size(); ++slot) {
      if (slot == 0 || original.snapshot_positions_[slot] != 0)
        std::ranges::copy(original.snapshot(slot), snapshot(slot).begin());
    }
    snapshot_positions_ = original.snapshot_positions_;
    kept_ = original.kept_;
    position_ = original.position_;
  }

  /// The bytes of its members at the start, and then now.
  void save(std::uint64_t /*position*/, Writer write) const override {
    std::vector<std::byte> now(bytes_);
    gather(now);
    write(snapshot(0));
    write(now);
  }

  [[nodiscard]] bool load(std::uint64_t position, std::span<const std::byte> bytes) override {
    if (bytes.size() != 2 * bytes_) return false;
    std::ranges::copy(bytes.first(bytes_), snapshot(0).begin());
    restore(bytes.last(bytes_));
    position_ = position;
    snapshot_positions_[1] = snapshot_positions_[3] = position;
    store(1);
    store(3);
    return true;
  }

 private:
  /// A snapshot that the caller asked for. Forks share it.
  struct Kept {
    std::uint64_t position = 0;
    std::shared_ptr<const std::vector<std::byte>> bytes;
  };

  [[nodiscard]] std::span<std::byte> snapshot(std::size_t slot) const {
    return {snapshots_.data() + slot * bytes_, bytes_};
  }

  /// Into the older of two slots, if the newer is far enough behind. A slot at position 0 is empty.
  void take_snapshot(std::size_t pair, std::size_t spacing) {
    if (position_ - std::max(snapshot_positions_[pair], snapshot_positions_[pair + 1]) < spacing) return;
    const std::size_t slot = snapshot_positions_[pair] <= snapshot_positions_[pair + 1] ? pair : pair + 1;
    store(slot);
    snapshot_positions_[slot] = position_;
  }

  void store(std::size_t slot) const { gather(snapshot(slot)); }

  void gather(std::span<std::byte> out) const {
    for_each_field([&](std::span<std::byte> field, std::size_t at) { std::ranges::copy(field, out.data() + at); });
  }

  void restore(std::span<const std::byte> in) const {
    for_each_field(
        [&](std::span<std::byte> field, std::size_t at) { std::copy_n(in.data() + at, field.size(), field.data()); });
  }

  void for_each_field(const auto& body) const {
    constexpr const char* changed = "a layer has changed the size of its State";
    std::size_t at = 0;
    type_->for_each_field(object_.get(), [&](std::span<std::byte> field) {
      if (field.size() > bytes_ - at) fail<InputError>(changed);
      body(field, std::exchange(at, at + field.size()));
    });
    if (round_up(at, sizeof(std::int32_t)) != bytes_) fail<InputError>(changed);
  }

  const StateType* type_;
  std::shared_ptr<void> object_;
  std::size_t bytes_;
  std::size_t spacing_;
  Buffer snapshots_;
  std::array<Kept, snapshot_slots> kept_;
  std::array<std::uint64_t, copies - 1> snapshot_positions_{};  // the position of each snapshot; the first is the start
  std::uint64_t position_ = 0;                                  // of the object, once the running pass has ended
};

}  // namespace gatefold::detail
