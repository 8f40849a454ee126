// What a checkpoint is loaded into: the first of some types that fits, or its family's own model.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "../io/file_kind.hpp"
#include "../module/any_model.hpp"
#include "options.hpp"

namespace gatefold::detail {

/// An empty model that a checkpoint may fit.
struct Candidate : PartsRef {
  ModelInfo* info = nullptr;     ///< null unless it is a whole model
  std::string_view head_kind{};  ///< see `ModelHints`
};

template <class Model>
Candidate candidate(Model& model) {
  Candidate found{parts_of(model)};
  if constexpr (HasInfo<Model>) found.info = &model.info;
  if constexpr (requires { model.head; }) found.head_kind = traits_of<decltype(model.head)>.kind;
  return found;
}

struct LoadTarget {
  std::span<const Candidate> candidates{};  ///< none for `open`
  std::vector<Family> families{};

  // What `choose` finds.
  std::size_t index = 0;
  std::optional<AnyModel> opened{};
  PartsRef chosen{};

  /// Whether the path is a packed file, or else a folder or a GGUF file. Throws `MismatchError` if only a packed file
  /// could fit.
  [[nodiscard]] bool is_packed(const std::filesystem::path& path) const {
    if (kind_of(path) == FileKind::packed) return true;
    if (candidates.empty() || candidates.front().info != nullptr) return false;
    fail<MismatchError>(shown(path),
                        ": is not a packed file, so load takes only a Decoder, an Encoder or an EncoderDecoder; "
                        "load_weights takes any layer");
  }

  /// Finds the model, gives it its sizes and its `ModelInfo`, and lists it. `Source` is a `Checkpoint` or a
  /// `PackedModel`.
  template <class Source>
  [[gnu::cold]] Inventory choose(Source& source) {
    if (candidates.empty()) {
      opened.emplace(source.own_model()).set_info(source.info());
      chosen = opened->ref();
      Inventory inventory = chosen.inventory();
      if (const auto difference = source.difference(inventory)) source.refuse_type(*difference);
      return inventory;
    }
    std::string differences;
    for (index = 0; index < candidates.size(); ++index) {
      chosen = candidates[index];
      std::optional<std::string> difference;
      Inventory inventory;
      try {
        inventory = source.sized(candidates[index]);
        difference = source.difference(inventory);
      } catch (const MismatchError& error) {
        difference = error.what();
      }
      if (!difference && candidates[index].info != nullptr) *candidates[index].info = source.info();
      if (!difference) return inventory;
      differences += concat(index == 0 ? "" : "; with the next type, ", *difference);
    }
    source.refuse_type(differences);
  }
};

/// Loads a model whose experts are kept elsewhere, for an `ExpertPlace`.
class ExpertLoader {
 public:
  ExpertLoader() = default;
  ExpertLoader(const ExpertLoader&) = delete;
  ExpertLoader& operator=(const ExpertLoader&) = delete;
  virtual ~ExpertLoader() = default;

  /// Returns the bytes of the weights. With `measure` the model gets its sizes and settings alone.
  virtual std::size_t load(const std::filesystem::path& path, LoadTarget& target, const LoadOptions& options,
                           bool measure) const = 0;
};

}  // namespace gatefold::detail
