// Which texts the filter for a JSON Schema lets through. schema_test.py gives generated answers to a real validator.
#include <doctest/doctest.h>

#include <gatefold/text.hpp>

#include "support/chat.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

struct Filtered {
  static constexpr Token end = 2;
  Tokenizer tokenizer{tokenizer_file("llama3")};

  LogitFilter filter_for(std::string_view schema) const {
    return json_schema_filter(schema, tokenizer, std::vector{end});
  }

  bool allows(const LogitFilter& filter, const std::vector<Token>& tokens) const {
    for (std::size_t i = 0; i < tokens.size(); ++i) {
      std::vector<float> logits(tokenizer.size() + 3, 1);
      filter(logits, std::span(tokens).first(i));
      REQUIRE(logits.back() == -INFINITY);
      if (logits[static_cast<std::size_t>(tokens[i])] != 1) return false;
    }
    return true;
  }

  void check(const char* schema, const std::vector<std::string>& taken, const std::vector<std::string>& refused) const {
    const LogitFilter filter = filter_for(schema);
    for (const auto* texts : {&taken, &refused}) {
      for (const std::string& text : *texts) {
        INFO(std::string(schema).substr(0, 200), " and ", text);
        std::vector<Token> tokens = tokenizer.encode(text, {.add_special_tokens = false});
        tokens.push_back(end);
        CHECK(allows(filter, tokens) == (texts == &taken));
      }
    }
  }
};

}  // namespace

TEST_CASE_FIXTURE(Filtered, "a schema's scalars have JSON's syntax") {
  check(R"({"type": "integer"})", {"0", "-12", " 7", "999999999999999999"},
        {"", "-", "01", "1.5", "1 ", "+1", "9999999999999999999"});
  check(R"({"type": "number"})", {"3", "-0.25", "1e9", "2.5E-10"}, {"1.", ".5", "1e", "1e999", "NaN"});
  check(R"({"type": ["boolean", "null"]})", {"true", "false", "null"}, {"tru", "True", "0"});
  for (const char* name : {"llama3", "llama2"}) {
    tokenizer = Tokenizer(tokenizer_file(name));
    check(R"({"type": "string"})", {"\"\"", "\"the 今天 🙂\"", R"("\n\"\\\u00e9\uD83D\ude42")"},
          {"\"a", "\"a\nb\"", "\"a\"b", "\"<s>\"", R"("\x")", R"("\u12")", R"("\ud83d")", R"("\ude42")"});
  }
  const auto bytes = [&](std::initializer_list<const char*> pieces) {
    std::vector<Token> tokens;
    for (const char* piece : pieces) tokens.push_back(tokenizer.find(piece).value_or(end));
    return allows(filter_for("{}"), tokens);
  };
  CHECK(bytes({"<0x22>", "<0xED>", "<0x9F>", "<0x80>", "<0x22>"}));
  CHECK(!bytes({"<0x22>", "<0xED>", "<0xA0>"}));
  CHECK(!bytes({"<0x22>", "<0xC3>", "<0x22>"}));
  CHECK(!bytes({"<0x22>", "<0x80>"}));
}

TEST_CASE_FIXTURE(Filtered, "an object has its required keys, in the schema's order") {
  check(R"({"type": "object", "title": "T", "required": ["ab"],
            "properties": {"z": {"type": "null"}, "ab": {"type": "integer"}, "no": false, "a": {"type": "boolean"}}})",
        {R"({"ab":1})", R"({"z": null, "ab": 1, "a": true})", R"({"ab": 1,"a":false})"},
        {"{}", R"({"z": null})", R"({"ab": 1,})", R"({"ab": true})", R"({"ab": 1, "ab": 1})", R"({"ab": 1, "no": 1})",
         R"({"ab": 1, "x": 1})", R"({"a": true, "ab": 1})", R"({"ab":  1})"});
  check(R"({"properties": {"a": {}, "b\"": {}}})", {"{}", R"({"b\"": [{"c": 1}]})"}, {"1", R"({,"a": 1})"});
  check(R"({"required": ["a", "a"], "additionalProperties": {"type": "null"}})", {R"({"a": null})"}, {R"({"a": 1})"});
  check(R"({"type": "object", "additionalProperties": {"type": "integer"}})", {"{}", R"({"x": 1, "y": 2})"},
        {R"({"x": "1"})"});
  check(R"({"type": "object", "additionalProperties": false})", {"{}"}, {R"({"x": 1})"});
}

TEST_CASE_FIXTURE(Filtered, "an object takes just those lists of its keys that keep the order and hold the required") {
  const std::vector<std::string> keys{"ab", "a", "abc", "b", "ac"};
  std::vector<std::string> taken;
  std::vector<std::string> refused;
  for (unsigned chosen = 1; chosen < 32; ++chosen) {
    std::string forwards;
    std::string backwards;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if ((chosen >> i & 1U) == 0) continue;
      forwards += ",\"" + keys[i] + "\":1";
      backwards.insert(0, ",\"" + keys[i] + "\":1");
    }
    ((chosen & 4U) != 0 ? taken : refused).push_back("{" + forwards.substr(1) + "}");
    if (backwards != forwards) refused.push_back("{" + backwards.substr(1) + "}");
  }
  check(R"({"properties": {"ab": {}, "a": {}, "abc": {}, "b": {}, "ac": {}}, "required": ["abc"]})", taken, refused);
}

TEST_CASE_FIXTURE(Filtered, "thousands of optional properties, or of choices within choices, stay within the limits") {
  std::string properties = R"("first": {})";
  std::string numbers = "0";
  std::string lists = "[-1]";
  for (int i = 1; i < 3000; ++i) {
    properties += detail::concat(", \"field_", i, R"(_of_the_form": {"type": "integer"})");
    numbers += detail::concat(",", i);
    lists += detail::concat(",[", i, "]");
  }
  check((R"({"properties": {)" + properties + "}}").c_str(),
        {"{}", R"({"field_2999_of_the_form": 1})",
         R"({"first": 1, "field_9_of_the_form": 2, "field_90_of_the_form": 3})"},
        {R"({"field_3000_of_the_form": 1})", R"({"field_90_of_the_form": 1, "field_9_of_the_form": 2})"});
  check((R"({"enum": [)" + lists + R"(], "items": {"enum": [)" + numbers + "]}}").c_str(), {"[1]", "[2999]"}, {"[-1]"});
}

TEST_CASE_FIXTURE(Filtered, "arrays, enums and free values") {
  check(R"({"type": "array", "items": {"items": {"enum": [1, 12, "a"]}}})", {"[]", R"([[], [1,12, "a"]])"},
        {"[1]", "[[2]]", "[[1,]]", "[[]", "[[]]]", "[[121]]"});
  check(R"({"items": false})", {"[]"}, {"[1]"});
  check(R"({"enum": ["é\n", null, {"b": [1.5], "a": true}]})", {R"("é\n")", "null", R"({"b": [1.5], "a": true})"},
        {"\"é\""});
  check(R"({"type": "integer", "enum": [1, 2.0, 2.5, true, "3"]})", {"1", "2.0"}, {"2.5", "true", "\"3\""});
  check(R"({"enum": [{"a": 1}, {"a": 2}, {}, {"a": 1, "b": 1}], "required": ["a"], "properties": {"a": {"enum": [1]}},
            "additionalProperties": false})",
        {R"({"a": 1})"}, {R"({"a": 2})", "{}", R"({"a": 1, "b": 1})"});
  check("true", {"1", R"({"a": [1, {"b": null}], "": "c"})", std::string(16, '[') + std::string(16, ']')},
        {"[}", "{1: 2}", std::string(17, '[') + std::string(17, ']')});
}

TEST_CASE_FIXTURE(Filtered, "a schema that cannot be held is refused with the cause") {
  CHECK_REFUSED(UnsupportedError, "at #/properties/a/items: the keyword pattern",
                filter_for(R"({"properties": {"a": {"items": {"pattern": "x"}}}})"));
  CHECK_REFUSED(UnsupportedError, "the keyword $ref", filter_for(R"({"$ref": "#"})"));
  CHECK_REFUSED(InputError, "not valid JSON", filter_for("{"));
  CHECK_REFUSED(InputError, "type is \"text\"", filter_for(R"({"type": "text"})"));
  CHECK_REFUSED(InputError, "required is true", filter_for(R"({"required": true})"));
  CHECK_REFUSED(InputError, "at #/items: it is [{}]", filter_for(R"({"items": [{}]})"));
  for (const char* schema : {"false", R"({"enum": []})", R"({"type": "null", "enum": [1]})",
                             R"({"required": ["a"], "additionalProperties": false})"})
    CHECK_REFUSED(InputError, "allows no value", filter_for(schema));
  CHECK_REFUSED(InputError, "needs an end token", json_schema_filter("{}", tokenizer, {}));
  CHECK_REFUSED(UnsupportedError, "blanks between",
                json_schema_filter("{}", Tokenizer(tokenizer_file("bert_cased")), std::vector{end}));

  std::vector<float> logits(tokenizer.size());
  CHECK_REFUSED(InputError, "has left the schema", filter_for("{}")(logits, tokenizer.encode("}", {false})));
  CHECK_REFUSED(InputError, "no token of the model", filter_for("{}")(std::span(logits).first(3), {}));
}
