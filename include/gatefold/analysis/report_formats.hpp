// A stability report as JSON, as CSV and as a page.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "../core/inline.hpp"
#include "report.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "../io/json.hpp"
#include "report_page.hpp"
#endif

namespace gatefold {

/// Gives the text of the token at a position. Without one, a token goes by its position.
using TokenLabel = std::function<std::string(std::size_t position)>;

/// The whole report, as one JSON object in ASCII.
std::string to_json(const StabilityReport& report, const TokenLabel& label = {});

/// A line for each layer and σ.
std::string to_csv(const StabilityReport& report);

/// A line for each layer, σ and kept token. A token that a spreadsheet would compute gets a `'` before it.
std::string to_token_csv(const StabilityReport& report, const TokenLabel& label = {});

/// One page that needs no other file.
std::string to_html(const StabilityReport& report, const TokenLabel& label = {});

#ifndef GATEFOLD_COMPILED_IO
namespace detail {

inline std::string label_at(const TokenLabel& label, std::size_t position) {
  return label ? label(position) : concat(position);
}

/// For each row, the experts that are set.
inline Json experts_in(const RoutingGrid& grid) {
  Json rows = Json::array();
  for (std::size_t at = 0; at < grid.size(); ++at) {
    if (at % grid.shape()[1] == 0) rows.push_back(Json::array());
    if (grid.data()[at] != 0) rows.back().push_back(at % grid.shape()[1]);
  }
  return rows;
}

inline Json or_null(const std::optional<double>& value) { return value ? Json(*value) : Json(); }

[[gnu::cold]] inline std::string report_text(const StabilityReport& report, const TokenLabel& label) {
  constexpr const char* scales[] = {"absolute", "embedding_norm", "layer_rms"};
  Json json;
  json["version"] = 1;
  json["token_count"] = report.tokens;
  json["mode"] = report.noise ? "each_layer" : "two_models";
  if (report.noise) {
    json["scale"] = scales[static_cast<std::size_t>(report.noise->scale)];
    json["samples"] = report.noise->samples;
    json["seed"] = report.noise->seed;
  }
  if (report.noise && report.noise->from_layer) {
    json["mode"] = "followed";
    json["from_layer"] = *report.noise->from_layer;
  }
  for (const char* list : {"tokens", "layers", "results", "divergence", "least_stable"}) json[list] = Json::array();
  for (const LayerStability& layer : report.layers) {
    for (std::size_t row = json["tokens"].size(); row < layer.grid.shape()[0]; ++row)
      json["tokens"].push_back(label_at(label, row));
    json["layers"].push_back({{"layer", layer.layer},
                              {"chance", layer.chance},
                              {"margin", or_null(layer.margin)},
                              {"entropy", or_null(layer.entropy)},
                              {"load", layer.load},
                              {"experts", experts_in(layer.grid)}});
    for (const StabilityResult& result : layer.results) {
      json["results"].push_back({{"layer", layer.layer},
                                 {"sigma", result.sigma},
                                 {"jaccard", result.jaccard.mean},
                                 {"low", result.jaccard.low},
                                 {"high", result.jaccard.high},
                                 {"pooled", result.pooled},
                                 {"top1_flips", result.top1_flips},
                                 {"per_token", result.per_token},
                                 {"experts", experts_in(result.grid)}});
    }
  }
  for (std::size_t sigma = 0; const auto& [mean, low, high] : report.divergence) {
    json["divergence"].push_back(
        {{"sigma", report.layers.at(0).results.at(sigma++).sigma}, {"kl", mean}, {"low", low}, {"high", high}});
  }
  for (const auto& [position, index] : report.least_stable) {
    json["least_stable"].push_back({{"position", position}, {"token", label_at(label, position)}, {"jaccard", index}});
  }
  return json.dump(-1, ' ', true, Json::error_handler_t::replace);
}

/// A spreadsheet takes a cell for a formula if it starts with one of a few signs, even in quotes.
inline std::string csv_text(std::string_view text) {
  const std::size_t start = text.find_first_not_of(" \t\r\n");
  std::string cell =
      start != std::string_view::npos && std::string_view("=+-@").find(text[start]) != std::string_view::npos ? "\"'"
                                                                                                              : "\"";
  for (const char byte : text) cell.append(byte == '"' ? 2 : 1, byte);
  return cell + '"';
}

}  // namespace detail

[[gnu::cold]] GATEFOLD_INLINE std::string to_json(const StabilityReport& report, const TokenLabel& label) {
  return detail::report_text(report, label) + "\n";
}

[[gnu::cold]] GATEFOLD_INLINE std::string to_csv(const StabilityReport& report) {
  using detail::concat;
  const auto cell = [](const std::optional<double>& value) { return value ? concat(*value) : ""; };
  std::string csv = "layer,sigma,jaccard,low,high,pooled,top1_flips,chance,margin,entropy,kl\r\n";
  for (const LayerStability& layer : report.layers) {
    for (std::size_t sigma = 0; const StabilityResult& result : layer.results) {
      csv += concat(layer.layer, ",", result.sigma, ",", result.jaccard.mean, ",", result.jaccard.low, ",",
                    result.jaccard.high, ",", result.pooled, ",", result.top1_flips, ",", layer.chance, ",",
                    cell(layer.margin), ",", cell(layer.entropy), ",",
                    report.divergence.empty() ? "" : concat(report.divergence.at(sigma++).mean), "\r\n");
    }
  }
  return csv;
}

[[gnu::cold]] GATEFOLD_INLINE std::string to_token_csv(const StabilityReport& report, const TokenLabel& label) {
  std::string csv = "layer,sigma,position,token,jaccard\r\n";
  for (const LayerStability& layer : report.layers) {
    for (const StabilityResult& result : layer.results) {
      for (std::size_t row = 0; row < result.per_token.size(); ++row) {
        csv += detail::concat(layer.layer, ",", result.sigma, ",", row, ",",
                              detail::csv_text(detail::label_at(label, row)), ",", result.per_token[row], "\r\n");
      }
    }
  }
  return csv;
}

[[gnu::cold]] GATEFOLD_INLINE std::string to_html(const StabilityReport& report, const TokenLabel& label) {
  std::string page(detail::page_before_data);
  // Only a `<` could end the script that holds the data.
  for (const char byte : detail::report_text(report, label))
    byte == '<' ? page.append("\\u003c") : page.append(1, byte);
  return page.append(detail::page_after_data);
}
#endif

}  // namespace gatefold
