// Writes an inventory, entry by entry, and sets dynamic sizes on the way.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../core/function_ref.hpp"
#include "../core/inline.hpp"
#include "inventory.hpp"

namespace gatefold::detail {

/// What a checkpoint says of a model's sizes. Those that are dynamic and not yet set are taken from here.
struct KnownSizes {
  const Structure& structure;
  /// Empty for a parameter that it does not know.
  FunctionRef<std::vector<std::size_t>(const std::string& parameter)> shape_of;
};

/// Each entry goes under the name that `enter` has built.
class InventoryBuilder {
 public:
  explicit InventoryBuilder(const KnownSizes* known = nullptr);
  InventoryBuilder(const InventoryBuilder&) = delete;
  InventoryBuilder& operator=(const InventoryBuilder&) = delete;
  ~InventoryBuilder();

  /// Adds a word to the name. Returns what `leave` needs to take it off again.
  std::size_t enter(const MessagePart& word);
  void leave(std::size_t length) { name_.resize(length); }

  /// Sets the extents that are 0. Throws `InputError` if they are not known.
  void complete(std::span<std::size_t> shape) const;

  /// The same for one size.
  [[nodiscard]] std::size_t completed(std::size_t size) const;

  /// How many numbered parts, from `first` on, the checkpoint has under this name.
  [[nodiscard]] std::size_t known_parts(std::size_t first) const;

  /// Unless `taps` is 0, the columns are listed as two axes, of which that is the last.
  void matrix(MatrixData& data, std::size_t taps);
  void parameter(std::span<const std::size_t> shape, float* values, void* optional = nullptr,
                 Parameter::Create create = nullptr);
  void setting(void* place, double (*load)(const void*), void (*store)(void*, double));
  void attribute(std::string_view word, const MessagePart& value);
  void adapter();

  /// A `visit` shows a member, after those from `first` on in `shown`. Throws `InputError` if it repeats one.
  void show(std::size_t first, std::string_view name, const void* member);

  /// The parameters from `first` to the latest are its experts'.
  void moe_layer(MoeLayer entry, std::size_t first);

  Inventory inventory;
  std::vector<std::pair<std::string_view, const void*>> shown;  ///< by the visits that are running

 private:
  [[noreturn]] void refuse_unset() const;

  const KnownSizes* known_;
  std::string name_;
};

#ifndef GATEFOLD_COMPILED_CORE

[[gnu::noinline]] GATEFOLD_INLINE InventoryBuilder::InventoryBuilder(const KnownSizes* known) : known_(known) {}
GATEFOLD_INLINE InventoryBuilder::~InventoryBuilder() = default;

[[gnu::noinline]] GATEFOLD_INLINE std::size_t InventoryBuilder::enter(const MessagePart& word) {
  const std::size_t length = name_.size();
  name_.append(length != 0 && !word.text().empty() ? "." : "").append(word.text());
  return length;
}

[[gnu::cold]] GATEFOLD_INLINE void InventoryBuilder::refuse_unset() const {
  if (known_ != nullptr) fail<MismatchError>(name_, " has a dynamic size in the type, but is absent from the file");
  fail<InputError>(name_, " has a dynamic size that is not set: give it to the layer's constructor, or load the layer");
}

[[gnu::noinline]] GATEFOLD_INLINE void InventoryBuilder::complete(std::span<std::size_t> shape) const {
  if (std::ranges::find(shape, 0U) == shape.end()) return;
  const std::vector<std::size_t> stored = known_ != nullptr ? known_->shape_of(name_) : std::vector<std::size_t>();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0 && stored.size() == shape.size()) shape[axis] = stored[axis];
    if (shape[axis] == 0) refuse_unset();
  }
}

[[gnu::noinline]] GATEFOLD_INLINE std::size_t InventoryBuilder::completed(std::size_t size) const {
  if (size == 0 && known_ != nullptr) size = known_->structure.size_of(name_);
  if (size == 0) refuse_unset();
  return size;
}

[[gnu::noinline]] GATEFOLD_INLINE std::size_t InventoryBuilder::known_parts(std::size_t first) const {
  std::size_t count = 0;
  while (known_ != nullptr && known_->structure.contains(joined(name_, concat(first + count)))) ++count;
  return count;
}

[[gnu::noinline]] GATEFOLD_INLINE void InventoryBuilder::matrix(MatrixData& data, std::size_t taps) {
  std::vector<std::size_t> shape{data.rows, data.columns};
  if (taps != 0) {
    if (data.columns % taps != 0) fail<MismatchError>(name_, " has ", data.columns, " columns, for ", taps, " taps");
    shape = {data.rows, data.columns / taps, taps};
  }
  if (data.rows == 0 || data.columns == 0) {
    complete(shape);
    data.rows = shape[0];
    data.columns = shape[1] * std::max<std::size_t>(taps, 1);
  }
  inventory.parameters.push_back({name_, std::move(shape), &data});
}

// NOLINTNEXTLINE(readability-non-const-parameter): the inventory writes through it
[[gnu::noinline]] GATEFOLD_INLINE void InventoryBuilder::parameter(std::span<const std::size_t> shape, float* values,
                                                                   void* optional, Parameter::Create create) {
  inventory.parameters.push_back({name_, {shape.begin(), shape.end()}, nullptr, values, optional, create});
}

[[gnu::noinline]] GATEFOLD_INLINE void InventoryBuilder::setting(void* place, double (*load)(const void*),
                                                                 void (*store)(void*, double)) {
  inventory.settings.push_back({name_, place, load, store});
}

[[gnu::noinline]] GATEFOLD_INLINE void InventoryBuilder::attribute(std::string_view word, const MessagePart& value) {
  inventory.structure[joined(name_, word)] = value.text();
}

[[gnu::noinline]] GATEFOLD_INLINE void InventoryBuilder::adapter() { inventory.adapters.push_back(name_); }

[[gnu::noinline]] GATEFOLD_INLINE void InventoryBuilder::show(std::size_t first, std::string_view name,
                                                              const void* member) {
  for (const auto& [earlier, its_member] : std::span(shown).subspan(first)) {
    if (earlier == name && !name.empty()) fail<InputError>("a visit shows two members as ", joined(name_, name));
    if (its_member == member && member != nullptr)
      fail<InputError>("a visit shows one member as ", joined(name_, earlier), " and as ", joined(name_, name));
  }
  shown.emplace_back(name, member);
}

[[gnu::noinline]] GATEFOLD_INLINE void InventoryBuilder::moe_layer(MoeLayer entry, std::size_t first) {
  entry.name = name_;
  entry.first_parameter = first;
  entry.end_parameter = inventory.parameters.size();
  for (std::size_t index = 0; Parameter & parameter : std::span(inventory.parameters).subspan(first)) {
    parameter.banked |= *entry.bank != nullptr;
    parameter.of_expert = true;
    parameter.expert = index++ * entry.experts / (entry.end_parameter - first);
    parameter.experts = entry.experts;
  }
  inventory.moe_layers.push_back(std::move(entry));
}

#endif

}  // namespace gatefold::detail
