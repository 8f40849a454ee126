// Reads and writes the files in which sentence-transformers says how a model embeds a text.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "../../io/atomic_file.hpp"
#include "../../module/model_info.hpp"
#include "../config.hpp"

namespace gatefold::detail {

inline constexpr const char* sentence_file = "sentence_bert_config.json";
inline constexpr const char* prompts_file = "config_sentence_transformers.json";
inline constexpr const char* modules_file = "modules.json";

/// Early versions named the first of those after the model.
inline constexpr const char* sentence_file_names[] = {sentence_file,
                                                      "sentence_roberta_config.json",
                                                      "sentence_distilbert_config.json",
                                                      "sentence_camembert_config.json",
                                                      "sentence_albert_config.json",
                                                      "sentence_xlm-roberta_config.json",
                                                      "sentence_xlnet_config.json"};

/// Where the pooling is looked for if there is no modules.json.
inline constexpr const char* usual_pooling_file = "1_Pooling/config.json";

inline constexpr std::size_t max_modules = 64;

/// An entry of modules.json.
struct SentenceModule {
  Config entry;
  std::string kind;  ///< the class, such as "Pooling"; empty unless it is one of sentence-transformers' own
  std::string file;  ///< its config.json, from the checkpoint's folder; empty if it has no folder of its own

  [[nodiscard]] std::string weights_file() const { return file.substr(0, file.rfind('/') + 1) + "model.safetensors"; }
};

/// The values of a Dense module's tensor, whose entry is as dense_modules.hpp describes it.
[[gnu::cold]] inline std::span<const float> dense_tensor(const Config& entry, const ModelInfo& info) {
  const std::span all = info.sentence_weights ? *info.sentence_weights : std::span<const float>();
  const std::size_t first = entry.size("first", 0, 0);
  double count = 1;
  for (const Token extent : entry.tokens("shape")) count *= extent;
  if (entry.find("shape") == nullptr || static_cast<double>(first) + count > static_cast<double>(all.size()))
    fail<FileError>(entry.subject(), " is missing");
  return all.subspan(first, static_cast<std::size_t>(count));
}

/// Throws `FileError` for a path that could lead out of the checkpoint's folder on any system.
[[gnu::cold]] inline std::string module_file(const Config& entry) {
  const std::string path = entry.text("path", "");
  std::string file;
  for (std::size_t first = 0; first < path.size();) {
    const std::string part = path.substr(first, path.find('/', first) - first);
    first += part.size() + 1;
    if (part == ".") continue;
    // Windows drops the dots and blanks at the end of a name.
    if (part.find_first_not_of(". ") == std::string::npos ||
        part.find_first_of(std::string_view("\\:\0", 3)) != std::string::npos) {
      entry.refuse("path", "a folder inside the checkpoint's");
    }
    file += part + "/";
  }
  return file.empty() ? "" : file + "config.json";
}

/// The modules in the order in which they run. `files` holds each file under its name.
[[gnu::cold]] inline std::vector<SentenceModule> modules_of(const Config& files) {
  const Json list = files.json().value(modules_file, Json::array());
  if (!list.is_array() || list.size() > max_modules)
    files.refuse(modules_file, concat("at most ", max_modules, " modules"));
  std::vector<SentenceModule> modules;
  for (const Json& item : list) {
    if (!item.is_object()) files.refuse(modules_file, "a list of objects");
    const Config entry(item, concat(files.subject(), ": ", modules_file));
    const std::string type = entry.text("type", "");
    const std::string kind = type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : "";
    modules.push_back({entry, kind, module_file(entry)});
    if (kind == "Transformer" && !modules.back().file.empty())
      entry.unsupported("path", "only a Transformer whose files are beside modules.json");
  }
  return modules;
}

/// The modules' config files that say something about an embedding.
[[gnu::cold]] inline std::set<std::string> module_files(const Config& files) {
  if (files.find(modules_file) == nullptr) return {usual_pooling_file};
  std::set<std::string> names;
  for (const SentenceModule& step : modules_of(files)) {
    if (!step.file.empty() && (step.kind == "Pooling" || step.kind == "Normalize" || step.kind == "Dense"))
      names.insert(step.file);
  }
  return names;
}

/// Throws `FileError` if a link takes the module's folder out of the checkpoint's. The file itself may be a link, as
/// all are in the Hugging Face cache.
[[gnu::cold]] inline std::filesystem::path module_path(const std::filesystem::path& folder, const std::string& name) {
  std::filesystem::path file = folder / std::u8string(name.begin(), name.end());
  std::filesystem::path inner;
  reporting(file, [&] {
    inner = weakly_canonical(absolute(file.parent_path())).lexically_relative(weakly_canonical(absolute(folder) / "."));
  });
  if (inner.empty() || *inner.begin() == ".." || inner == ".") {
    fail<FileError>(shown(file.parent_path()), ": is a module's path, but a link that leads to no folder inside ",
                    shown(folder));
  }
  return file;
}

/// For `ModelInfo::sentence_config`: an object with each file under its name.
[[gnu::cold]] inline std::string read_sentence_files(const std::filesystem::path& folder) {
  Json files = Json::object();
  if (is_present(folder / modules_file)) files[modules_file] = read_json(folder / modules_file, Json::value_t::array);
  if (is_present(folder / prompts_file)) files[prompts_file] = read_json(folder / prompts_file);
  for (const std::string& name : module_files({files, shown(folder)})) {
    if (const auto file = module_path(folder, name); is_present(file)) files[name] = read_json(file);
  }
  for (const char* name : sentence_file_names) {
    const auto file = folder / name;
    if (files.value(sentence_file, Json()).empty() && is_present(file)) files[sentence_file] = read_json(file);
  }
  return files.empty() ? "" : files.dump();
}

/// Without a `max_seq_length`, an encoder's length is its tokenizer's. It goes into the sentence config, since `save`
/// does not write the tokenizer's files.
[[gnu::cold]] inline void add_tokenizer_length(std::string& text, const std::filesystem::path& folder) {
  const auto file = folder / "tokenizer_config.json";
  Json files = text.empty() ? Json::object() : parse_json_object(text, shown(folder));
  if (!is_present(file) || !files.value(sentence_file, Json::object()).value("max_seq_length", Json()).is_null())
    return;
  const Config tokenizer = read_config(file);
  if (tokenizer.number("model_max_length", 1e30) > Config::max_size) return;  // which stands for no limit
  files[sentence_file]["max_seq_length"] = tokenizer.size("model_max_length");
  text = files.dump();
}

[[gnu::cold]] inline void write_sentence_files(const std::string& text, const std::filesystem::path& folder,
                                               AtomicFiles& out) {
  if (text.empty()) return;
  const std::string subject = "the model's sentence config";
  const Config files(parse_json_object(text, subject), subject);
  for (const std::string& name : module_files(files)) {
    if (const Json* keys = files.find(name)) out.add(module_path(folder, name), keys->dump(2) + "\n");
  }
  for (const char* name : {sentence_file, prompts_file, modules_file}) {
    if (const Json* keys = files.find(name)) out.add(folder / name, keys->dump(2) + "\n");
  }
}

}  // namespace gatefold::detail
