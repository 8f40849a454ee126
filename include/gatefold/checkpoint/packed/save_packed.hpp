// Saves a layer as it lies in memory, in a file that `load` maps.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <set>
#include <span>
#include <stop_token>
#include <string>

#include "../../core/inline.hpp"
#include "../../core/progress.hpp"
#include "../../module/any_model.hpp"

#ifndef GATEFOLD_COMPILED_IO
#include "../hf/links.hpp"
#include "../model_digest.hpp"
#include "../tokenizer_source.hpp"
#include "packed_model.hpp"
#endif

namespace gatefold {

/// How a model is packed.
struct PackOptions {
  std::filesystem::path tokenizer{};  ///< a checkpoint or tokenizer.json, whose tokenizer the file then holds too
  Progress progress{};                ///< counts bytes
  std::stop_token stop{};             ///< makes saving throw `Cancelled`
};

namespace detail {

void write_packed(const Inventory& inventory, const ModelInfo& info, const std::filesystem::path& path,
                  const PackOptions& options);

#ifndef GATEFOLD_COMPILED_IO
/// All of a packed file, ready to be written.
class PackedImage {
 public:
  /// A parameter that has one of `fills` gets its values from that, when its turn comes. A matrix then loses them
  /// again. All arguments must outlive the image.
  [[gnu::cold]] PackedImage(const Inventory& inventory, const ModelInfo& info, std::string_view tokenizer,
                            std::span<const Fill> fills = {}, Executor* executor = nullptr) {
    header_["info"]["family"] = info.family;
    header_["info"]["end_tokens"] = info.end_tokens;
    header_["info"]["config"] = info.config;
    header_["info"]["generation_config"] = info.generation_config;
    header_["info"]["start_token"] = info.start_token;
    header_["info"]["sentence_config"] = info.sentence_config;
    if (!info.chat_config.empty()) header_["info"]["chat_config"] = info.chat_config;
    header_["structure"] = header_["parameters"] = Json::object();
    for (const auto& [name, fact] : inventory.structure) header_["structure"][name] = fact;
    header_["settings"] = settings_of(inventory);
    header_["tokenizer"] = writer_.add(std::as_bytes(std::span(tokenizer)));
    if (info.sentence_weights)
      header_["info"]["sentence_weights"] = writer_.add(std::as_bytes(std::span(*info.sentence_weights)));

    std::set<const Parameter*> borders;
    for (const MoeLayer& moe : inventory.moe_layers) {
      for (std::size_t expert = 0; expert < moe.experts; ++expert) {
        const std::span<const Parameter> own = inventory.parameters_of(moe, expert);
        borders.insert({own.data(), own.data() + own.size()});
      }
    }
    for (const Parameter& parameter : inventory.parameters) {
      if (borders.contains(&parameter)) writer_.end_page();
      if (!fills.empty() && fills.front().target == &parameter) {
        add(parameter, fills.front().format, [&fill = fills.front(), executor] { return produce(fill, *executor); });
        fills = fills.subspan(1);
      } else if (parameter.present()) {
        add(parameter, parameter.format(), [&parameter] { return bytes_of(parameter); });
      } else if (!parameter.optional) {
        fail<InputError>("the parameter ", parameter.name, " is not set");
      }
    }
  }

  [[nodiscard]] Json& header() { return header_; }

  void write(const std::filesystem::path& path, const Progress& progress, const std::stop_token& stop,
             AtomicFile::IfExists if_exists = AtomicFile::IfExists::replace, const NewFileAccess& access = {}) {
    const auto report = [&](std::size_t done, std::size_t total) {
      throw_if_stopped(stop, "saving");
      if (progress) progress(done, total);
    };
    writer_.write(path, std::move(header_), report, if_exists, access);
  }

 private:
  static std::shared_ptr<const void> bytes_of(const Parameter& parameter) {
    parameter.verify();
    if (parameter.matrix != nullptr) return parameter.matrix->memory;
    return {std::shared_ptr<void>(),
            parameter.optional ? parameter.create(parameter.optional, parameter.shape) : parameter.values};
  }

  static std::shared_ptr<const void> produce(const Fill& fill, Executor& executor) {
    fill_parameters({&fill, 1}, find_kernels<true>, executor);
    if (fill.target->matrix != nullptr) return std::move(fill.target->matrix->memory);
    return bytes_of(*fill.target);
  }

  void add(const Parameter& parameter, Format format, PackedWriter::Source source) {
    Json& entry = header_["parameters"][parameter.name] = writer_.add(parameter.bytes(format), std::move(source));
    entry["format"] = parameter.matrix != nullptr ? stored_name_of(format) : plain_floats;
    entry["shape"] = std::vector(parameter.shape.begin(), parameter.shape.end());
  }

  Json header_;
  PackedWriter writer_;
};

[[gnu::cold]] GATEFOLD_INLINE void write_packed(const Inventory& inventory, const ModelInfo& info,
                                                const std::filesystem::path& path, const PackOptions& options) {
  refuse_to_copy(info.outside_links);
  inventory.refuse_adapters();
  std::string tokenizer;
  if (!options.tokenizer.empty()) {
    const std::filesystem::path source = whole_checkpoint(options.tokenizer);
    if (kind_of(source) == FileKind::folder) refuse_to_copy(outside_links(source, tokenizer_file_names()));
    tokenizer = tokenizer_at(options.tokenizer).json().dump(-1, ' ', false, Json::error_handler_t::replace);
    check_json_limits(tokenizer, shown(options.tokenizer) + ": its tokenizer");
  }
  PackedImage(inventory, info, tokenizer).write(path, options.progress, options.stop);
}
#endif

}  // namespace detail

/// Writes any layer or model, with its formats and settings, as one file that `load` opens at once by mapping it. The
/// file is the same for every CPU, and appears whole or not at all.
///
/// Throws `InputError` if a parameter is not set, `FileError` (also for `ModelInfo::outside_links`) or `Cancelled`.
template <class Model>
void save_packed(const Model& model, const std::filesystem::path& path, const PackOptions& options = {}) {
  ModelInfo info;
  if constexpr (detail::HasInfo<Model>) info = model.info;
  detail::write_packed(detail::inventory_to_read(model), info, path, options);
}

}  // namespace gatefold
