// The roberta family. XLM-RoBERTa is the same model under another name.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

#include "../checkpoint/family.hpp"
#include "../core/inline.hpp"
#include "bert.hpp"

namespace gatefold {

/// y = x + weight[position], where positions begin after the id of the padding token. That token is not counted, and
/// takes the row of its id. Parameter: `weight` (Length, Width).
template <std::size_t Length, std::size_t Width>
class RobertaPositions : public Counted<RobertaPositions<Length, Width>> {
 public:
  static constexpr std::size_t input_width = Width;
  static constexpr std::size_t output_width = Width;
  static constexpr Traits<RobertaPositions> traits{.kind = "RobertaPositions", .whole_sequences = true};

  std::size_t padding_token = 1;  ///< its id

  RobertaPositions() = default;

  /// With the sizes that are dynamic.
  RobertaPositions(std::size_t length, std::size_t width) : weight_(std::array{length, width}) {}

  static constexpr void visit(auto& visitor) {
    visitor("weight", &RobertaPositions::weight_);
    visitor("padding_token", &RobertaPositions::padding_token);
    visitor.size("length", [](const RobertaPositions& self) { return self.weight_.shape()[0]; });
  }

  [[nodiscard]] Sizes sizes() const { return {weight_.shape()[1], weight_.shape()[1]}; }

  void plan(Plan& plan) const {
    if (padding_token >= weight_.shape()[0] - 1)
      fail<InputError>("the position table has no rows after the padding token ", padding_token);
    plan.limit_positions(weight_.shape()[0] - padding_token - 1);
  }

  /// Each sequence on its own.
  void forward(Input<Width> x, Output<Width> y, Pass pass) const {
    if (pass.tokens().size() != checked_rows(x, y))
      fail<MismatchError>("RobertaPositions needs the tokens of its rows");
    pass.for_each_sequence([&](RowRange rows) {
      for (std::size_t row = rows.first, position = padding_token; row < rows.first + rows.count; ++row) {
        const bool padding = static_cast<std::size_t>(pass.tokens()[row]) == padding_token;
        const auto added = RowSpan<const float>(weight_).slice({padding ? padding_token : ++position, 1});
        add_scaled(RowSpan<const float>(x).row(row), added, 1, RowSpan<float>(y).row(row), pass);
      }
    });
  }

 private:
  Tensor<float, Length, Width> weight_;
};

/// `Bert` with `RobertaPositions`, for RoBERTa and XLM-RoBERTa. Its shape's `positions` are the table's rows.
template <EncoderShape S, class Head = Identity<S.width>>
using Roberta = detail::BertWith<S, RobertaPositions<S.positions, S.width>, Head>;

namespace families {

/// How its checkpoints are read and written.
Family roberta();

/// How its checkpoints are read and written.
Family xlm_roberta();

#ifndef GATEFOLD_COMPILED_IO

[[gnu::cold]] inline ModelDescription describe_roberta(const FamilyConfig& keys) {
  const EncoderConfig config = read_bert(keys);
  RobertaPositions<dynamic, dynamic> positions(config.positions, config.width);
  positions.padding_token = keys.size("pad_token_id", 1, 0);
  if (positions.padding_token + 1 >= config.positions)
    keys.refuse("pad_token_id", detail::concat("an id that leaves some of the ", config.positions, " positions"));
  ModelDescription model = describe_bert_with(config, "Roberta", positions, Activation::gelu);
  if (model.model.ref().inventory().structure.kind_of("head") == "Classifier")
    model.names = {{"head.dense", "classifier.dense"}, {"head.output", "classifier.out_proj"}};
  name_bert(model, "roberta.", is_bare_encoder(keys));
  model.names.insert(model.names.end(), {{"head.transform", "lm_head.dense"},
                                         {"head.norm", "lm_head.layer_norm"},
                                         {"head.bias", "lm_head.bias"},
                                         {"head.bias", "lm_head.decoder.bias"}});
  model.head_tensor = "lm_head.decoder.weight";
  model.unused.emplace_back("lm_head");
  return model;
}

[[gnu::cold]] inline void write_roberta(ConfigWriter& out) {
  write_encoder_class(out, out.config["model_type"] == "roberta" ? "Roberta" : "XLMRoberta");
}

[[gnu::cold]] GATEFOLD_INLINE Family roberta() {
  return {
      .name = "roberta",
      .architecture = "RobertaModel",
      .defaults = {bert_defaults, R"({"vocab_size": 50265, "pad_token_id": 1, "eos_token_id": 2})"},
      .describe = describe_roberta,
      .write_config = write_roberta,
  };
}

[[gnu::cold]] GATEFOLD_INLINE Family xlm_roberta() {
  Family family = roberta();
  family.name = "xlm-roberta";
  family.architecture = "XLMRobertaModel";
  family.defaults.emplace_back(R"({"vocab_size": 30522})");
  return family;
}

#endif

}  // namespace families
}  // namespace gatefold
