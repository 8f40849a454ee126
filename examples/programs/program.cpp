#include "program.hpp"

#include <charconv>
#include <chrono>
#include <cmath>
#include <exception>
#include <gatefold/core/environment.hpp>
#include <iostream>
#include <memory>
#include <sstream>

#include "model.hpp"
#include "pinning.hpp"

namespace {

std::filesystem::path default_model() {
  // CLI11's `envname` would lose the characters that a Windows code page lacks.
  const std::filesystem::path named = gf::detail::environment_path("GATEFOLD_MODEL");
  const std::string_view built_for = default_folder();
  return named.empty() ? std::u8string(built_for.begin(), built_for.end()) : named;
}

/// Turns a size such as 256M, 0.5G or 2 GiB into bytes. CLI11's `AsSizeValue` takes no fraction.
std::string bytes_of(const std::string& size) {
  double number = 0;
  const auto [end, error] = std::from_chars(size.data(), size.data() + size.size(), number);
  std::string unit = "1" + std::string(end, size.data() + size.size());
  const bool has_unit = std::ranges::none_of(unit.substr(1), [](char c) { return c >= '0' && c <= '9'; });
  if (error == std::errc() && has_unit && CLI::AsSizeValue(false)(unit).empty()) {
    const double bytes = number * std::stod(unit);
    if (bytes >= 0 && bytes < 0x1p63) return std::to_string(std::llround(bytes));
  }
  throw CLI::ValidationError("expected a size such as 256M or 0.5G, not " + size);
}

}  // namespace

Program::Program(const std::string& name, const std::string& description)
    : flags(description, name), folder_(default_model()) {
  flags.option_defaults()->always_capture_default();
  flags.add_option("--model", folder_, "The checkpoint's folder, or a GGUF or packed file (default: GATEFOLD_MODEL)")
      ->required(folder_.empty());
  flags.add_option("--weights", weights_,
                   "The weight format: f32, f16, bf16, q8, q6, q4, q3, q8_32, q6_32 or q4_32 (default: as stored)");
  flags.add_option("--adapter", adapter_, "A folder with a PEFT LoRA adapter");
  flags.add_option("--threads", threads_, "The number of threads; 0 uses one for each performance core")
      ->check(is_count);
  flags.add_flag("--pin", pin_, "Pins the threads to cores");
  flags.add_flag("--numa", numa_, "Pins the threads, and places the weights on their NUMA nodes");
  flags.add_option("--cache", cache_, "The KV cache's format: f32, f16 or q8");
  flags.add_option("--simd", simd_, "A SIMD path, such as avx2 (default: the fastest)");
  CLI::Option* memory = flags
                            .add_option("--expert-memory", stream_.memory,
                                        "Streams the experts from disk through a cache of this size, such as 256M")
                            ->transform(bytes_of)
                            ->default_str("");
  flags
      .add_option("--predictor", predictor_,
                  "How to predict which experts to prefetch: gates, none, or a trained predictor's file")
      ->needs(memory);
  flags.add_option("--expert-policy", policy_, "The expert cache's eviction policy")
      ->check(CLI::IsMember({"forecast", "lru"}))
      ->needs(memory);
  flags
      .add_option("--timeline", timeline_,
                  "Writes a timeline of expert reads and compute to this JSON file, for Perfetto")
      ->needs(memory);
}

int Program::run(int argc, char** argv, const std::function<void()>& body) {
  try {
    flags.parse(argc, flags.ensure_utf8(argv));
    check_outputs({});
    if (pin_ || numa_) pool_ = make_pinned_pool(threads_);
    body();
    if (watched_) watched_->save_timeline(timeline_);
    if (!std::cout.flush()) throw gf::FileError("cannot write to standard output");
    return 0;
  } catch (const CLI::Success& help) {
    return flags.exit(help);
  } catch (const std::bad_alloc&) {
    std::cerr << flags.get_name() << ": out of memory\n";
  } catch (const std::exception& error) {
    std::cerr << flags.get_name() << ": " << error.what() << '\n';
  }
  return 1;
}

CLI::Option* Program::add_comparison_flags() {
  flags.add_option("--experts-per-token", top_k_, "Overrides the routers' top-k")->check(is_count);
  flags.add_option("--mask-experts", masked_, "Experts that are never chosen, as LAYER:EXPERT,LAYER:EXPERT")
      ->delimiter(',');
  CLI::Option* baseline =
      flags
          .add_option("--baseline", baseline_,
                      "Compares with this checkpoint or, without a path, with --model as it is stored")
          ->expected(0, 1);
  flags.add_option("--baseline-weights", baseline_weights_, "The baseline's weight format (default: as stored)")
      ->needs(baseline);
  return baseline;
}

gf::AnyModel Program::load(const std::filesystem::path& path, const std::string& weights,
                           gf::LoadOptions options) const {
  options.threads = threads_;
  options.progress = progress_bar("loading");
  if (numa_) options.executor = pool_.get();
  if (!weights.empty()) options.weights = gf::parse_format(weights);
  if (streams()) {
    gf::StreamOptions stream = stream_;
    if (predictor_ != "gates") stream.predictor = predictor_;
    if (predictor_ == "none") stream.predictor = nullptr;
    if (policy_ == "lru") stream.policy = gf::EvictionPolicy::lru;
    if (!timeline_.empty()) stream.timeline = 100'000;
    options.experts = gf::streamed(stream);
  }
  gf::AnyModel model = load_model(path, options);
  if (!timeline_.empty() && !watched_) watched_.emplace(model);
  return model;
}

gf::AnyModel Program::load_adapted(const std::string& weights, gf::LoadOptions options) const {
  if (merges_) options.merge_lora = adapter_;
  gf::AnyModel model = load(folder_, weights, std::move(options));
  if (!merges_ && !adapter_.empty()) lora_ = gf::load_lora(model, adapter_);
  return model;
}

gf::AnyModel Program::load(const gf::ExpertPlace& experts) const {
  return load_adapted(weights_, {.experts = experts});
}

gf::AnyModel Program::load_as(const std::string& weights, const gf::Calibration& calibration) const {
  return load_adapted(weights, {.calibration = calibration});
}

std::optional<gf::AnyModel> Program::load_baseline(const gf::AnyModel& model) const {
  if (flags.count("--baseline") == 0) return std::nullopt;
  if (baseline_.empty() && baseline_weights_ == weights_ && !merges_) return model;
  return load(baseline_.empty() ? folder_ : baseline_, baseline_weights_, {});
}

gf::AnyModel Program::load_draft_model(const std::filesystem::path& path) {
  if (!pool_) pool_ = std::make_unique<gf::ThreadPool>(threads_);  // the two models take turns on the same threads
  Outputs files;
  files.reads_model(path);
  files.writes(timeline_);
  gf::LoadOptions options{.threads = threads_, .progress = progress_bar("loading the draft model")};
  if (!weights_.empty()) options.weights = gf::parse_format(weights_);
  return gf::open(path, options);
}

void Program::check_outputs(const std::vector<std::filesystem::path>& outputs,
                            const std::vector<std::filesystem::path>& inputs,
                            const std::filesystem::path& saved_model) const {
  if (outputs.empty() && timeline_.empty()) return;
  Outputs files;
  files.reads_model(folder_);
  files.reads(baseline_);
  files.reads_model(baseline_);
  if (!adapter_.empty()) files.reads_model(adapter_);
  files.reads(predictor_);
  for (const std::filesystem::path& input : inputs) files.reads(input);
  files.writes_model(saved_model);
  files.writes(timeline_);
  for (const std::filesystem::path& output : outputs) files.writes(output);
}

gf::Tokenizer Program::tokenizer() const { return gf::Tokenizer(folder_); }

gf::SessionOptions Program::session(std::optional<std::size_t> context) const {
  gf::SessionOptions options{.context = context == 0 ? 1 : context,
                             .threads = threads_,
                             .executor = pool_.get(),
                             .cache = gf::parse_format(cache_),
                             .top_k = top_k_,
                             .simd = simd_,
                             .lora = lora_};
  for (const std::string& pair : masked_) {
    std::istringstream words(pair);
    gf::ExpertId& id = options.masked_experts.emplace_back();
    char colon = 0;
    if (pair.find('-') != std::string::npos || !(words >> id.layer >> colon >> id.expert) || colon != ':' ||
        !words.eof()) {
      throw gf::InputError("--mask-experts takes pairs such as 3:17, not \"" + pair + "\"");
    }
  }
  return options;
}

gf::SessionOptions Program::session_for(const gf::AnyModel& model, std::size_t prompt_tokens,
                                        std::optional<std::size_t> context) const {
  constexpr std::size_t usual = 4096;  // the library's context where a checkpoint states no length
  if (!context && model.info.trained_length == 0 && prompt_tokens > usual / 2) context = prompt_tokens + usual;
  return session(context);
}

std::string read_prose(const std::filesystem::path& path) {
  std::string text;
  for (char before = 0; const char byte : gf::load_text(path)) {
    if (std::exchange(before, byte) != '\r' || byte != '\n') text += byte == '\r' ? '\n' : byte;
  }
  return text;
}

std::vector<std::string> read_lines(const std::filesystem::path& path) {
  std::vector<std::string> lines;
  std::istringstream file(read_prose(path));
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  if (lines.empty()) throw gf::InputError(utf8_of(path) + ": is empty");
  return lines;
}

gf::Progress progress_bar(const std::string& label) {
  using Clock = std::chrono::steady_clock;
  // Its deleter ends the line if the work fails, so that the error has a line of its own.
  const std::shared_ptr<bool> open(new bool(false), [](const bool* is_open) {
    if (*is_open) std::cerr << '\n';
    delete is_open;
  });
  return [=, start = Clock::now(), shown = std::size_t{0}](std::size_t done, std::size_t total) mutable {
    if (!*open && (done == total || Clock::now() - start < std::chrono::seconds(1))) return;
    if (!*open) std::cerr << label << ' ';
    for (; shown < 40 * done / total; ++shown) std::cerr << '.';
    *open = done < total;
    if (!*open) std::cerr << '\n';
  };
}

std::string text_of(const gf::Tokenizer& tokenizer, gf::Token token) {
  // A model's vocabulary is often padded beyond the tokenizer's.
  const bool known = static_cast<std::size_t>(token) < tokenizer.size();
  const std::string text = known ? tokenizer.decode({&token, 1}, {.skip_special_tokens = false}) : "";
  return !known || text.find("\uFFFD") != std::string::npos ? text + "#" + std::to_string(token) : text;
}

void print_line(std::span<const gf::Token> ids) {
  for (const char* blank = ""; const gf::Token id : ids) std::cout << std::exchange(blank, " ") << id;
  std::cout << '\n';
}
