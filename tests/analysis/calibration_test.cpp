// Rounding with a calibration: against the plain formula, and on whole models.
#include <doctest/doctest.h>

#include <gatefold/analysis.hpp>
#include <gatefold/offload.hpp>

#include "support/families.hpp"
#include "support/models.hpp"
#include "support/numbers.hpp"
#include "support/scratch.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

double squared_distance(std::span<const float> a, std::span<const float> b) {
  double sum = 0;
  for (std::size_t at = 0; at < a.size(); ++at) sum += std::pow(a[at] - b[at], 2);
  return sum;
}

std::vector<std::vector<Token>> token_samples(std::size_t count, std::uint64_t seed) {
  std::vector<std::vector<Token>> samples(count);
  for (std::size_t at = 0; at < count * 24; ++at)
    samples[at % count].push_back(static_cast<Token>(detail::random_bits(seed, at) % 12));
  return samples;
}

/// Rows that are sums of 8 fixed patterns, and a little noise.
std::vector<float> correlated_rows(std::size_t rows, std::size_t width, std::uint64_t seed) {
  const std::vector<float> patterns = noise(8 * width, 1);
  const std::vector<float> shares = noise(8 * rows, seed);
  std::vector<float> values = noise(rows * width, seed + 1, 0.1F);
  for (std::size_t at = 0; at < values.size(); ++at) {
    for (std::size_t p = 0; p < 8; ++p) values[at] += shares[at / width * 8 + p] * patterns[p * width + at % width];
  }
  return values;
}

using Wide = Linear<dynamic, dynamic>;

}  // namespace

TEST_CASE_FIXTURE(ScratchFolder, "error feedback moves a matrix's errors to where its inputs are not") {
  constexpr std::size_t width = 370;  // two sections, of which the second is a short span with padding
  Wide exact(width, 35);
  seed(exact, 2);
  save_packed(exact, path() / "exact");
  const auto rows_of = [](const std::vector<float>& values) {
    return View<const float, dynamic, dynamic>(values.data(), {values.size() / width, width});
  };
  const std::vector<float> sample = correlated_rows(160, width, 3);
  const std::vector<float> like = correlated_rows(16, width, 5);
  const std::vector<float> unlike = noise(16 * width, 7);
  const auto error = [&](const Wide& rounded, const std::vector<float>& input) {
    const auto found = run(rounded, rows_of(input));
    const auto expected = run(exact, rows_of(input));
    return squared_distance({found.data(), found.size()}, {expected.data(), expected.size()});
  };

  const Calibration calibration = calibrate(exact, std::array{rows_of(sample)});
  for (const Format format : {Format::q4, Format::q3}) {
    INFO(name_of(format));
    const auto plain = load<Wide>(path() / "exact", {.weights = format});
    const auto calibrated = load<Wide>(path() / "exact", {.weights = format, .calibration = calibration});
    CHECK(error(calibrated, like) < 0.25 * error(plain, like));
    CHECK(error(calibrated, unlike) < 1.5 * error(plain, unlike));
  }

  for (const float value : {0.0F, NAN}) {  // such samples say nothing, so the rounding stays plain
    const std::vector<float> blank(3 * width, value);
    const LoadOptions options{.weights = Format::q4, .calibration = calibrate(exact, std::array{rows_of(blank)})};
    CHECK(error(load<Wide>(path() / "exact", options), like) ==
          doctest::Approx(error(load<Wide>(path() / "exact", {.weights = Format::q4}), like)));
  }
}

TEST_CASE("a calibrated model is closer to the exact one, whatever the threads, and no expert loses bits") {
  const AnyModel exact = open(checkpoint("granitemoe"), as_f32());
  const auto calibrated_with = [&](std::size_t threads) {
    std::size_t reports = 0;
    const Calibration calibration = calibrate(
        exact, token_samples(6, 1), {.session = {.threads = threads}, .progress = [&](auto, auto) { ++reports; }});
    CHECK(reports == 7);
    return open(checkpoint("granitemoe"), {.weights = Format::q3, .threads = threads, .calibration = calibration});
  };
  const AnyModel calibrated = calibrated_with(1);
  const std::vector<Token> text = token_samples(1, 2)[0];
  CHECK(same_bits(run(calibrated_with(3), text), run(calibrated, text)));

  const auto expected = run(exact, text);
  const auto error = [&](const AnyModel& model) {
    const auto found = run(model, text);
    return squared_distance({found.data(), found.size()}, {expected.data(), expected.size()});
  };
  CHECK(error(calibrated) < 0.7 * error(open(checkpoint("granitemoe"), {.weights = Format::q3})));
  std::map<Format, std::size_t> experts;
  for (const ParameterInfo& parameter : list_parameters(calibrated)) {
    if (parameter.format && parameter.name.find("experts") != std::string::npos) ++experts[*parameter.format];
  }
  CHECK((experts.size() == 2 && experts[Format::q4] > 0 && experts[Format::q3] > experts[Format::q4]));
}

TEST_CASE_FIXTURE(ScratchFolder, "a calibrated file keeps its wider experts when its own format is asked for") {
  const Calibration calibration = calibrate(open(checkpoint("granitemoe")), token_samples(2, 1));
  const std::vector<Token> text = token_samples(1, 2)[0];
  for (const Format format : {Format::q6, Format::q4, Format::q3}) {
    INFO(name_of(format));
    const AnyModel model = open(checkpoint("granitemoe"), {.weights = format, .calibration = calibration});
    const std::filesystem::path file = path() / name_of(format);
    save_packed(model, file);
    CHECK(same_bits(run(open(file, {.weights = format}), text), run(model, text)));
    CHECK(same_bits(run(open(file, {.weights = format, .experts = streamed({.memory = 1 << 20})}), text),
                    run(model, text)));
  }
  for (const ParameterInfo& parameter : list_parameters(open(path() / "q6", {.weights = Format::q4}))) {
    if (parameter.format && parameter.name.find("experts") != std::string::npos) CHECK(parameter.format == Format::q4);
  }
}

TEST_CASE_FIXTURE(ScratchFolder, "a calibration that cannot apply is refused") {
  const AnyModel model = open(checkpoint("granitemoe"));
  const auto samples = token_samples(1, 1);
  CHECK_REFUSED(InputError, "at least one sample", calibrate(model, token_samples(0, 1)));
  std::stop_source source;
  source.request_stop();
  CHECK_THROWS_AS(calibrate(model, samples, {.stop = source.get_token()}), Cancelled);

  const Calibration calibration = calibrate(model, samples);
  const auto load_as = [&](const std::filesystem::path& from, std::optional<Format> format) {
    return open(from, {.weights = format, .calibration = calibration});
  };
  CHECK_REFUSED(InputError, "q6, q4 or q3", load_as(checkpoint("granitemoe"), {}));
  CHECK_REFUSED(InputError, "q6, q4 or q3", load_as(checkpoint("granitemoe"), Format::q8));
  CHECK_REFUSED(MismatchError, "of another model", load_as(checkpoint("llama"), Format::q4));
  save_packed(load_as(checkpoint("granitemoe"), Format::q6), path() / "rounded");
  CHECK_REFUSED(MismatchError, "quantised already", load_as(path() / "rounded", Format::q6));
}
