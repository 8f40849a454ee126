// The message that asks a rank to run some experts of one layer.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "../../module/expert_bank.hpp"

namespace gatefold::detail {

/// In words of 32 bits: a `Head`, an expert and its number of rows for each group, the rows of all groups, the
/// values of each row, once, and then each row's position and token. The answer is a row of results for each use, in
/// that order.
class Request {
 public:
  struct Head {
    std::uint32_t layer;
    std::uint32_t groups;
    std::uint32_t uses;
    std::uint32_t rows;
    std::uint32_t input_width;
    std::uint32_t output_width;
    std::uint32_t model_layer;  ///< as `Pass::layer` counts, where `layer` counts MoE layers alone
    std::uint32_t has_tokens;
  };

  /// `places` is room for a number for each row of `in`.
  static void write(std::size_t layer, View<const float, dynamic, dynamic> in, std::span<const ExpertGroup> groups,
                    std::size_t output_width, const Pass& pass, std::span<std::uint32_t> places,
                    std::vector<std::byte>& out) {
    const auto put = [&out](const void* data, std::size_t words) {
      out.insert(out.end(), static_cast<const std::byte*>(data), static_cast<const std::byte*>(data) + 4 * words);
    };
    const std::size_t width = in.shape()[1];
    Head head{word(layer),
              word(groups.size()),
              0,
              0,
              word(width),
              word(output_width),
              word(pass.layer()),
              pass.tokens().empty() ? 0U : 1U};
    std::fill(places.begin(), places.end(), unused);
    for (const ExpertGroup& group : groups) {
      head.uses += word(group.rows.size());
      for (const std::uint32_t row : group.rows) places[row] = 0;
    }
    for (std::uint32_t& place : places) place = place == unused ? unused : head.rows++;
    put(&head, sizeof head / 4);
    for (const ExpertGroup& group : groups) put(std::array{word(group.expert), word(group.rows.size())}.data(), 2);
    for (const ExpertGroup& group : groups) {
      for (const std::uint32_t row : group.rows) put(&places[row], 1);
    }
    for (std::size_t row = 0; row < places.size(); ++row) {
      if (places[row] != unused) put(in.data() + row * width, width);
    }
    for (std::size_t row = 0; row < places.size(); ++row) {
      if (places[row] != unused) put(std::array{pass.position(row)}.data(), 2);
    }
    for (std::size_t row = 0; row < pass.tokens().size(); ++row) {
      if (places[row] != unused) put(&pass.tokens()[row], 1);
    }
  }

  /// It refers to the bytes, which a rank of the same program wrote.
  void read(std::span<const std::byte> bytes) {
    std::memcpy(&head, bytes.data(), sizeof head);
    const auto* words = reinterpret_cast<const std::uint32_t*>(bytes.data() + sizeof head);
    const std::uint32_t* rows = words + std::size_t{2} * head.groups;
    groups.clear();
    for (std::size_t first = 0; words != rows; first += words[1], words += 2) {
      groups.push_back({words[0], {rows + first, words[1]}, first});
    }
    values = reinterpret_cast<const float*>(rows + head.uses);
    const std::uint32_t* after_values = rows + head.uses + std::size_t{head.rows} * head.input_width;
    positions_.resize(head.rows);
    std::memcpy(positions_.data(), after_values, positions_.size() * sizeof(std::uint64_t));  // they may be unaligned
    tokens_ = {reinterpret_cast<const Token*>(after_values + 2 * positions_.size()),
               head.has_tokens * positions_.size()};
  }

  /// Makes a pass describe the rows of this request.
  [[nodiscard]] Pass describe_rows(Pass pass) const {
    state_of(pass).layer = head.model_layer;
    state_of(pass).inside_layer = true;
    state_of(pass).positions = positions_;
    state_of(pass).tokens = tokens_;
    return pass;
  }

  Head head{};
  std::vector<ExpertGroup> groups;
  const float* values = nullptr;

 private:
  static constexpr std::uint32_t unused = UINT32_MAX;

  static std::uint32_t word(std::size_t number) { return static_cast<std::uint32_t>(number); }

  std::vector<std::uint64_t> positions_;
  std::span<const Token> tokens_;
};

}  // namespace gatefold::detail
