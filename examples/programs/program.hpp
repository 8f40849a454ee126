// What the programs share: their common flags, the model, text files and the reporting of errors.
#pragma once

#include <CLI/CLI.hpp>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <gatefold/offload.hpp>
#include <gatefold/text.hpp>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "outputs.hpp"

namespace gf = gatefold;

/// A whole number that is not negative.
inline const CLI::Range is_count(0LL, 1LL << 30);

class Program {
 public:
  CLI::App flags;

  Program(const std::string& name, const std::string& description);

  /// Parses the flags and runs `body`. Returns the exit code, after printing any error in one line.
  int run(int argc, char** argv, const std::function<void()>& body);

  /// Adds --baseline, --baseline-weights, --experts-per-token and --mask-experts. Returns the first.
  CLI::Option* add_comparison_flags();

  /// Has the next load add --adapter to the weights, for a model that is to be saved.
  void merge_adapter() { merges_ = true; }

  /// Later calls of `session` have the LoRA of --adapter for this model.
  [[nodiscard]] gf::AnyModel load(const gf::ExpertPlace& experts = {}) const;

  /// The same, with other weights than those of --weights.
  [[nodiscard]] gf::AnyModel load_as(const std::string& weights, const gf::Calibration& calibration = {}) const;

  /// The model to compare with, if the flags ask for one.
  [[nodiscard]] std::optional<gf::AnyModel> load_baseline(const gf::AnyModel& model) const;

  /// A second model, of any type and with all its experts in memory, in the format of --weights.
  [[nodiscard]] gf::AnyModel load_draft_model(const std::filesystem::path& path);

  [[nodiscard]] gf::Tokenizer tokenizer() const;
  [[nodiscard]] gf::SessionOptions session(std::optional<std::size_t> context = {}) const;

  /// The same, with `context` or else a context that suits a prompt of so many tokens.
  [[nodiscard]] gf::SessionOptions session_for(const gf::AnyModel& model, std::size_t prompt_tokens,
                                               std::optional<std::size_t> context = {}) const;

  /// Throws, before any long work, for an output that has no folder or that would overwrite a model, an input or
  /// another output. Empty paths are passed over.
  void check_outputs(const std::vector<std::filesystem::path>& outputs,
                     const std::vector<std::filesystem::path>& inputs = {},
                     const std::filesystem::path& saved_model = {}) const;

  /// Whether --expert-memory was given.
  [[nodiscard]] bool streams() const { return flags.count("--expert-memory") != 0; }

  [[nodiscard]] const std::filesystem::path& checkpoint() const { return folder_; }
  [[nodiscard]] const std::string& weights() const { return weights_; }

 private:
  [[nodiscard]] gf::AnyModel load(const std::filesystem::path& path, const std::string& weights,
                                  gf::LoadOptions options) const;
  [[nodiscard]] gf::AnyModel load_adapted(const std::string& weights, gf::LoadOptions options) const;

  std::filesystem::path folder_;
  std::string weights_;
  std::filesystem::path adapter_;
  bool merges_ = false;
  mutable gf::Lora lora_;
  std::filesystem::path baseline_;
  std::string baseline_weights_;
  std::optional<std::size_t> top_k_;
  std::vector<std::string> masked_;
  std::string cache_ = "f32";
  std::string simd_;
  std::size_t threads_ = 0;
  bool pin_ = false;
  bool numa_ = false;
  std::unique_ptr<gf::Executor> pool_;  // null if each session makes its own
  gf::StreamOptions stream_;
  std::filesystem::path predictor_ = "gates";
  std::string policy_ = "forecast";
  std::filesystem::path timeline_;
  mutable std::optional<gf::ExpertStream> watched_;
};

/// The text of a UTF-8 file, with "\n" for each line end of Windows and of old Macs.
std::string read_prose(const std::filesystem::path& path);

/// The lines of such a file, blank ones too. Throws `InputError` if it is empty.
std::vector<std::string> read_lines(const std::filesystem::path& path);

/// Shows a row of dots on stderr, if the work takes more than a second.
gf::Progress progress_bar(const std::string& label);

/// The text of one token, special or not, and its id if that is no whole character.
std::string text_of(const gf::Tokenizer& tokenizer, gf::Token token);

/// Prints ids between blanks, and ends the line.
void print_line(std::span<const gf::Token> ids);
