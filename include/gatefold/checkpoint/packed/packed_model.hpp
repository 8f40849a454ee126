// Gives a layer the weights and settings of a packed file. Its matrices then refer to the file's bytes.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "../../core/thread_pool.hpp"
#include "../../io/packed_file.hpp"
#include "../../module/fill.hpp"
#include "../../module/weight_format.hpp"
#include "../expected_model.hpp"
#include "../hf/trained_length.hpp"
#include "../names.hpp"

namespace gatefold::detail {

/// The format of a parameter that is not in panels.
inline constexpr std::string_view plain_floats = "plain";

/// Which matrices refer to the file. The others are copied.
enum class Mapped : std::uint8_t { all, experts, none };

class PackedModel {
  using Type = Json::value_t;

 public:
  /// The families must outlive it.
  PackedModel(PackedFile file, std::span<const Family> families) : file_(std::move(file)), families_(families) {
    const Json& stored = file_.field("structure", Type::object);
    for (const auto& [name, value] : stored.get_ref<const Json::object_t&>())
      structure_.emplace_hint(structure_.end(), name, text(stored, name));
  }

  /// Throws `UnsupportedError` unless the model came from a checkpoint.
  [[nodiscard]] ExpectedModel expected() const {
    const std::string config = text(file_.field("info", Type::object), "config");
    if (config.empty()) {
      fail<UnsupportedError>(file_.subject(),
                             ": holds a layer of its author's own type, and only load with that type opens it");
    }
    const Config keys(parse_json_object(config, file_.subject()), file_.subject());
    return expected_for(structure_, keys, family_of(keys, families_));
  }

  [[nodiscard]] AnyModel own_model() const { return expected().model; }

  /// Lists a type, and gives its dynamic sizes the file's.
  [[nodiscard]] Inventory sized(const PartsRef& parts) const {
    const Json& entries = file_.field("parameters", Type::object);
    const auto shape_of = [&](const std::string& name) {
      std::vector<std::size_t> shape;
      if (!entries.contains(name)) return shape;
      const Json& entry = file_.field(entries, name, Type::object);
      const std::uint64_t bytes = file_.number(entry, "bytes");
      static_cast<void>(file_.extent(entry, static_cast<std::size_t>(bytes)));
      double values = 1;
      for (const Json& extent : file_.field(entry, "shape", Type::array))
        values *= static_cast<double>(shape.emplace_back(extent.is_number_unsigned() ? extent.get<std::size_t>() : 0));
      if (values > 8 * static_cast<double>(bytes))
        fail<FileError>(file_.subject(), ": ", name, " has too few bytes for its shape");
      return shape;
    };
    const KnownSizes sizes{structure_, shape_of};
    return parts.list(parts.model, nullptr, &sizes);
  }

  /// A part of the user's own must be as it was saved, as far as its parameters and its `top_k` tell.
  [[nodiscard]] std::optional<std::string> difference(const Inventory& inventory) const {
    return first_difference(inventory.structure, structure_, "the file", [&](std::string_view name) {
      return inventory.structure.is_users(name) && !(name.ends_with(users_top_k) && inventory.structure.contains(name));
    });
  }

  [[noreturn]] void refuse_type(std::string_view difference) const {
    const std::string family = info().family;
    const bool known = !info().config.empty() && std::ranges::find(families_, family, &Family::name) != families_.end();
    fail<MismatchError>(file_.subject(), ": ", difference, type_hint(known ? expected().type : ""));
  }

  [[nodiscard]] ModelInfo info() const {
    const Json& stored = file_.field("info", Type::object);
    const Config keys(stored, file_.subject());
    const std::string config = text(stored, "config");
    return {.family = text(stored, "family"),
            .end_tokens = keys.tokens("end_tokens"),
            .config = config,
            .generation_config = text(stored, "generation_config"),
            .start_token = static_cast<Token>(keys.size("start_token", 0, 0)),
            .trained_length = config.empty() ? 0 : trained_length_of({parse_json_object(config, file_.subject()), ""}),
            .sentence_config = keys.text("sentence_config", ""),
            .sentence_weights = stored.contains("sentence_weights")
                                    ? floats(file_.field(stored, "sentence_weights", Type::object))
                                    : nullptr,
            .chat_config = keys.text("chat_config", "")};
  }

  [[nodiscard]] const PackedFile& file() const { return file_; }

  /// Returns the bytes of the weights, but for streamed experts. Unless `measure`, it also loads them.
  std::size_t load(const Inventory& inventory, const LoadOptions& options, bool measure,
                   Mapped mapped = Mapped::all) const {
    // A mapped page lies wherever the system's file cache has put it, so weights for several NUMA nodes are copied.
    if (mapped == Mapped::all && options.executor != nullptr && options.executor->numa_nodes() > 1)
      mapped = Mapped::none;
    const auto [fills, bytes] = plan(inventory, options, mapped);
    if (measure) return bytes;
    constexpr std::size_t worth_threads = std::size_t{4} << 20U;
    const auto executor = choose_executor(options.executor, bytes < worth_threads ? 1 : options.threads);
    std::vector<const Parameter*> held;  // streamed experts are verified as they are read
    for (const Parameter& target : inventory.parameters) {
      if (mapped != Mapped::experts || !target.is_expert_matrix()) held.push_back(&target);
    }
    verify_and_fill(held, fills, mapped, *executor, options);
    return bytes;
  }

  /// Compares parameters with their checksums, on all threads, and then runs the fills. Progress counts the weights of
  /// both.
  [[gnu::cold]] void verify_and_fill(std::span<const Parameter* const> parameters, std::span<const Fill> fills,
                                     Mapped mapped, Executor& executor, const LoadOptions& options) const {
    constexpr std::size_t step_weights = std::size_t{256} << 20U;  // some hundredths of a second between reports
    const Json& entries = file_.field("parameters", Type::object);
    std::size_t total = 0;
    for (const Parameter* parameter : parameters) total += parameter->size();
    for (const Fill& fill : fills) total += fill.target->size();
    std::size_t done = 0;
    while (!parameters.empty()) {
      throw_if_stopped(options.stop, "loading");
      if (options.progress) options.progress(done, total);
      std::size_t count = 0;
      for (const std::size_t end = done + step_weights; count < parameters.size() && done < end;)
        done += parameters[count++]->size();
      executor.run(count, [&](std::size_t task, std::size_t /*worker*/) {
        const auto entry = entries.find(parameters[task]->name);
        if (entry != entries.end()) file_.verify(*entry, mapped == Mapped::all);
      });
      parameters = parameters.subspan(count);
    }
    const auto report = [&](std::size_t filled, std::size_t /*of*/) {
      if (options.progress) options.progress(done + filled, total);
    };
    fill_parameters(fills, find_kernels<true>, executor, report, options.stop);
  }

  /// Gives the settings and the mapped matrices. Returns the fills of the rest, which read from this object, and the
  /// bytes.
  [[nodiscard]] std::pair<std::vector<Fill>, std::size_t> plan(const Inventory& inventory, const LoadOptions& options,
                                                               Mapped mapped) const {
    if (!options.names.empty()) fail<InputError>(file_.subject(), ": a packed model takes no map of names");
    const Json& settings = file_.field("settings", Type::object);
    std::set<std::string_view> used;
    for (const Setting& setting : inventory.settings) {
      if (settings.contains(setting.name)) setting.set(std::bit_cast<double>(file_.number(settings, setting.name)));
      used.insert(setting.name);
    }

    const Json& entries = file_.field("parameters", Type::object);
    // Experts that are one step wider than others in the wanted format come from a calibration, and stay as they are.
    const Format wanted = options.weights.value_or(Format::f32);
    const bool keeps_wider = has_spans(wanted) && has_expert_in(wanted, inventory);
    std::vector<Fill> fills;
    std::size_t bytes = 0;
    for (const Parameter& target : inventory.parameters) {
      if (!entries.contains(target.name)) {
        if (target.optional) continue;
        fail<MismatchError>(file_.subject(), ": has no parameter ", target.name);
      }
      used.insert(target.name);
      const Json& entry = file_.field(entries, target.name, Type::object);
      const auto [stored, in_panels] = find(target, entry);
      const bool promoted = keeps_wider && target.is_expert_matrix() && stored.format == widened(wanted);
      const Format format =
          promoted ? stored.format : format_for_packed(inventory, target, options.weights, stored.format);

      const bool as_stored = in_panels && target.matrix != nullptr && format == stored.format;
      const bool streamed = mapped == Mapped::experts && target.is_expert_matrix();
      if (streamed && !as_stored) {
        fail<UnsupportedError>(file_.subject(), ": holds its experts as ", name_of(stored.format),
                               ", and they are read as they are; pack the model as ", name_of(format), " first");
      }
      if (as_stored && (streamed || mapped == Mapped::all)) {
        *target.matrix = stored;
        if (streamed) target.matrix->verify = file_.verifier(entry);
        bytes += streamed ? 0 : target.bytes(format);
        continue;
      }
      fills.push_back(as_stored ? copying(target, stored) : converting(target, format, stored, in_panels));
      fills.back().check();
    }
    if (options.calibration.rounding) options.calibration.rounding->adjust(fills, options);
    for (const Fill& fill : fills) bytes += fill.bytes();
    for (const Json* all : {&entries, &settings}) {
      for (const auto& [name, entry] : all->get_ref<const Json::object_t&>()) {
        if (used.contains(name) || inventory.structure.is_users(name) || starts_as_any(options.ignore, name)) continue;
        fail<MismatchError>(
            file_.subject(), ": the type has no ", all == &entries ? "parameter " : "setting ", excerpt(name),
            "; either the type lacks a part, or the model does not need it, and then name it in LoadOptions::ignore");
      }
    }
    return {std::move(fills), bytes};
  }

 private:
  [[nodiscard]] std::shared_ptr<const std::vector<float>> floats(const Json& entry) const {
    const auto bytes = static_cast<std::size_t>(file_.number(entry, "bytes"));
    const std::byte* stored = file_.extent(entry, bytes).get();
    file_.verify(entry, true);
    std::vector<float> values(bytes / sizeof(float));
    std::copy_n(stored, values.size() * sizeof(float), std::as_writable_bytes(std::span(values)).begin());
    return std::make_shared<const std::vector<float>>(std::move(values));
  }

  [[nodiscard]] std::string text(const Json& object, std::string_view key) const {
    return file_.field(object, key, Type::string).get<std::string>();
  }

  [[nodiscard]] bool has_expert_in(Format format, const Inventory& inventory) const {
    const Json& entries = file_.field("parameters", Type::object);
    return std::ranges::any_of(inventory.parameters, [&](const Parameter& target) {
      return target.is_expert_matrix() && entries.contains(target.name) &&
             text(file_.field(entries, target.name, Type::object), "format") == stored_name_of(format);
    });
  }

  [[nodiscard]] Fill copying(const Parameter& target, const MatrixData& stored) const {
    return {&target, stored.format, {}, [this, stored](std::size_t first, std::size_t, std::byte* panel) {
              file_.copy(stored.packed().panel_of(first), {panel, panel_bytes(stored.format, stored.columns)});
            }};
  }

  [[nodiscard]] Fill converting(const Parameter& target, Format format, const MatrixData& stored,
                                bool in_panels) const {
    return {&target, format, [this, stored, in_panels](std::size_t first, std::size_t count, float* out) {
              if (!in_panels) {
                return file_.copy(stored.memory.get() + first * stored.columns * sizeof(float),
                                  std::as_writable_bytes(std::span(out, count * stored.columns)));
              }
              for (std::size_t row = 0; row < count; ++row) {
                unpack_row(stored.packed(), first + row, out + row * stored.columns);
              }
            }};
  }

  [[nodiscard]] Format format_called(std::string_view name, const Parameter& target) const {
    for (std::size_t index = 0; index < format_names.size(); ++index) {
      if (stored_name_of(static_cast<Format>(index)) == name) return static_cast<Format>(index);
    }
    fail<UnsupportedError>(file_.subject(), ": ", target.name, " has the unknown format ", excerpt(name));
  }

  /// The stored values, and whether they are in panels.
  [[nodiscard]] std::pair<MatrixData, bool> find(const Parameter& target, const Json& entry) const {
    const Json& shape = file_.field(entry, "shape", Type::array);
    if (!std::equal(shape.begin(), shape.end(), target.shape.begin(), target.shape.end())) {
      fail<MismatchError>(file_.subject(), ": ", target.name, " has the shape ", shape_text(target.shape),
                          " in the type, but ", excerpt(shape.dump()), " in the file");
    }
    const std::string name = text(entry, "format");
    const bool in_panels = name != plain_floats;
    const Format format = in_panels ? format_called(name, target) : Format::f32;
    const std::size_t bytes =
        in_panels ? matrix_bytes(format, target.rows(), target.columns()) : target.size() * sizeof(float);
    return {{.rows = target.rows(),
             .columns = target.columns(),
             .precise = target.keeps_format(),
             .format = format,
             .finder = find_kernels<true>,
             .memory = file_.extent(entry, bytes)},
            in_panels};
  }

  PackedFile file_;
  std::span<const Family> families_;
  Structure structure_;
};

}  // namespace gatefold::detail
