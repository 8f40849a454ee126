// Times filters on given answers, for any tokenizer. Each filter is new, so no mask is known before it is needed.
#include <algorithm>
#include <chrono>
#include <gatefold/text.hpp>
#include <iomanip>
#include <iostream>

namespace gf = gatefold;

namespace {

double microseconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

void time_filter(const gf::Tokenizer& tokenizer, const char* name, const std::string& schema,
                 const std::string& answer) {
  const std::vector<gf::Token> ends{static_cast<gf::Token>(tokenizer.size() - 1)};
  const std::vector<gf::Token> tokens = tokenizer.encode(answer, {.add_special_tokens = false});
  gf::LogitFilter filter;
  const double making = microseconds_of([&] { filter = gf::json_schema_filter(schema, tokenizer, ends); });
  std::cout << "| " << name << " | " << tokens.size() << " | " << making;
  for (int round = 0; round < 2; ++round) {
    double total = 0;
    double slowest = 0;
    for (std::size_t count = 0; count <= tokens.size(); ++count) {
      std::vector<float> logits(tokenizer.size());
      const double taken = microseconds_of([&] { filter(logits, std::span(tokens).first(count)); });
      total += taken;
      slowest = std::max(slowest, taken);
    }
    std::cout << " | " << total / static_cast<double>(tokens.size() + 1) << " (" << slowest << ")";
  }
  std::cout << " |\n";
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw gf::InputError("usage: schema_filter TOKENIZER");
  const gf::Tokenizer tokenizer(argv[1]);
  const std::string prose =
      "The town grew around a ford of the river, where traders from the coast met those from the hills and "
      "stayed for the winter, and it has kept its market ever since";
  const std::string city =
      R"({"city": "Oxford", "people": 162100, "coastal": false, "size": "small", "history": ")" + prose + "\"}";
  std::cout << std::fixed << std::setprecision(0) << tokenizer.size()
            << " tokens; the first filter also sorts them, in "
            << microseconds_of([&] { gf::choice_filter({"a"}, tokenizer, std::vector{0}); }) << " us\n"
            << "| Schema | Tokens | Compiling, us | First answer: us a token (slowest) | Second answer |\n";
  time_filter(tokenizer, "A list of objects", R"({"type": "array", "items": {
      "properties": {"city": {"type": "string"}, "people": {"type": "integer", "minimum": 0}, "coastal": {"type": "boolean"},
                     "size": {"enum": ["small", "large"]}, "history": {"type": "string"}},
      "required": ["city", "people", "coastal", "size", "history"]}})",
              "[" + city + ", " + city + "]");
  time_filter(tokenizer, "A tree with formats", R"({"properties": {
      "day": {"format": "date-time"}, "mail": {"format": "email"}, "link": {"format": "uri", "maxLength": 2083},
      "parts": {"type": "array", "items": {"anyOf": [{"$ref": "#"}, {"type": "number", "maximum": 9.5}]}}}})",
              R"({"day": "2025-01-31T12:00:00Z", "mail": "first.last@example.org", "parts": [1.25, {"link": )"
              R"("https://example.org/history/of/the/town?page=2", "parts": [{"parts": []}]}]})");
  time_filter(tokenizer, "A text of 10 to 200 characters", R"({"minLength": 10, "maxLength": 200})", '"' + prose + '"');
  time_filter(tokenizer, "A pattern with a count", R"({"pattern": "^[A-Za-z ,]{1,200}$"})", '"' + prose + '"');
  time_filter(tokenizer, "A text of at most 20 characters", R"({"maxLength": 20})", R"("The town grew around")");
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
