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

TEST_CASE_FIXTURE(Filtered, "references, alternatives and tuples") {
  check(
      R"({"$defs": {"a/b": {"type": ["array", "null"], "items": {"$ref": "#/$defs/a~1b"}, "maxItems": 2}}, "$ref": "#/$defs/a~1b"})",
      {"null", "[[[], null], [[[null]]]]"}, {"[1]", "[[], [], []]", "[[]"});
  check(
      R"({"anyOf": [{"properties": {"a": {"const": 1}, "b": {"const": 1}}}, {"properties": {"a": {"const": 1}, "c": {}}}]})",
      {R"({"a": 1, "b": 1})", R"({"a": 1, "c": 2})"}, {R"({"a": 1, "b": 2})", R"({"b": 1, "c": 1})"});
  check(
      R"({"allOf": [{"properties": {"a": {"minimum": 1}}}, {"properties": {"a": {"maximum": 2}, "b": {}}, "required": ["b"]}]})",
      {R"({"a": 1.5, "b": 1})"}, {R"({"a": 3, "b": 1})", R"({"a": 1})"});
  check(
      R"({"oneOf": [{"properties": {"kind": {"const": "a"}}, "type": "object"}, {"properties": {"kind": {"const": "b"}}, "type": "object"}]})",
      {R"({"kind": "a"})", R"({"kind": "b"})"}, {"{}"});
  // pydantic demands the tag, even where the other keys tell the branches apart.
  check(R"({"discriminator": {"propertyName": "kind"}, "oneOf": [
            {"properties": {"kind": {"const": "a"}, "x": {}}, "required": ["x"], "type": "object"},
            {"properties": {"kind": {"const": "b"}, "y": {}}, "required": ["y"], "type": "object"}]})",
        {R"({"kind": "a", "x": 1})", R"({"kind": "b", "y": 1})"}, {R"({"x": 1})", R"({"y": 1})"});
  check(R"({"oneOf": [{"enum": [1, 2]}, {"enum": [2, 3]}]})", {"1", "3"}, {"2"});
  check(R"({"prefixItems": [{"const": 1}, {"const": 2}], "items": {"const": 3}, "minItems": 1, "maxItems": 4})",
        {"[1]", "[1, 2, 3, 3]"}, {"[]", "[2]", "[1, 3]", "[1, 2, 3, 3, 3]"});
  check(R"({"uniqueItems": true, "items": {"enum": ["a", "b", "a"]}})", {"[]", R"(["a", "b"])"}, {R"(["a", "a"])"});

  // Each level doubles the ways to read the text, and all stay open until its end.
  std::string nested = "1";
  for (int level = 0; level < 40; ++level) nested = detail::concat("[", nested, ",", level % 2, "]");
  check(
      R"({"anyOf": [{"const": 1}, {"prefixItems": [{"$ref": "#"}, {"const": 0}]}, {"prefixItems": [{"$ref": "#"}, {"const": 1}]}]})",
      {nested}, {});
}

TEST_CASE_FIXTURE(Filtered, "a number is allowed just if it lies between the bounds") {
  const std::vector<std::string> numbers{"-100", "-12",   "-10.5", "-10",  "-9.99",  "-1",   "-0.5", "-0.05",
                                         "0",    "0.001", "0.05",  "0.5",  "0.50",   "0.51", "1",    "1.0",
                                         "9",    "10",    "10.49", "10.5", "10.501", "11",   "99",   "105"};
  const std::array bounds{"-10.5", "-1", "0", "0.5", "10", "10.5"};
  for (std::size_t first = 0; first + 2 < bounds.size(); ++first) {
    for (const unsigned kind : {0U, 1U, 2U, 3U}) {
      const bool open = (kind & 1U) != 0;
      const double least = std::stod(bounds[first]);
      const double most = std::stod(bounds[first + 2]);
      std::array<std::vector<std::string>, 2> texts;
      for (const std::string& text : numbers) {
        const double value = std::stod(text);
        const bool within = open ? least < value && value < most : least <= value && value <= most;
        texts.at(within && (kind < 2 || text.find('.') == std::string::npos) ? 0 : 1).push_back(text);
      }
      if (texts[0].empty()) continue;
      check(detail::concat(R"({"type": ")", kind < 2 ? "number" : "integer",
                           open ? R"(", "exclusiveMinimum": )" : R"(", "minimum": )", bounds[first],
                           open ? R"(, "exclusiveMaximum": )" : R"(, "maximum": )", bounds[first + 2], "}")
                .c_str(),
            texts[0], texts[1]);
    }
  }
  check(R"({"exclusiveMinimum": 0, "exclusiveMaximum": 1})", {"0.000000000000000001", "0.9999999999999998"},
        {"0.0", "0.99999999999999999"});
  check(R"({"type": "integer", "maximum": 9007199254740993, "multipleOf": 3})", {"-6", "9007199254740993"},
        {"7", "9007199254740996"});
}

TEST_CASE_FIXTURE(Filtered, "lengths count characters, and patterns and formats hold") {
  const auto quoted = [](const std::string& piece, std::size_t times) {
    std::string text = "\"";
    while (times-- > 0) text += piece;
    return text + '"';
  };
  check(R"({"minLength": 2, "maxLength": 3})", {R"("今🙂")", R"("\n\uD83D\ude42a")"}, {R"("今")", R"("abcd")"});
  check(R"({"minLength": 37, "maxLength": 80})", {quoted("the ", 20), quoted(" ", 37)},
        {quoted("the ", 21), quoted("the ", 9), quoted(" ", 81)});
  check(R"({"pattern": "b+\"c", "maxLength": 5})", {R"("ab\"cd")"}, {R"("abb\"cd")", R"("bc")"});
  check(R"({"format": "date"})", {R"("2024-02-29")", R"("2000-02-29")"},
        {R"("1900-02-29")", R"("2023-04-31")", R"("0000-01-01")"});
  check(R"({"format": "date-time"})", {R"("2024-12-31T23:59:59.5+01:00")"}, {R"("2024-12-31T24:00:00Z")"});
  check(R"({"format": "time", "pattern": "^\\d\\d:\\d\\d$"})", {R"("23:59")"}, {R"("23:59:00Z")"});
  check(R"({"format": "time", "pattern": "^2"})", {R"("23:59:00Z")"}, {R"("23:59")", R"("13:59:00Z")"});
  check(R"({"format": "email"})", {R"("a.b+c@mail.example.org")"}, {R"("a..b@example.org")", R"("a@b")"});
  check(R"({"format": "uri"})", {R"("https://example.org:80/a%20b?c=d#e")"}, {R"("example.org")", R"("http://a b")"});
  check(R"({"format": "ipv6"})", {R"("::")", R"("fe80::1")", R"("1:2:3:4:5:6:7:8")"},
        {R"("1::2::3")", R"("1:2:3:4::5:6:7:8")"});
}

TEST_CASE_FIXTURE(Filtered, "a regular expression or a list of choices holds the whole answer") {
  const auto takes = [&](const LogitFilter& filter, const std::string& text) {
    std::vector<Token> tokens = tokenizer.encode(text, {.add_special_tokens = false});
    tokens.push_back(end);
    return allows(filter, tokens);
  };
  const LogitFilter pattern = regex_filter(R"((?!no)[a-z]{2,3}(, [^\x00-\x7f]+)?|"\d*\\)", tokenizer, std::vector{end});
  for (const char* text : {"yes", "ok, é今🙂", "\"12\\"}) CHECK(takes(pattern, text));
  for (const char* text : {"not", "y", "yess", "ok, e", " yes"}) CHECK(!takes(pattern, text));
  const LogitFilter choices = choice_filter({"the", "the end", "a|b"}, tokenizer, std::vector{end});
  for (const std::string text : {"the", "the end", "a|b", "the ", "a", ""})
    CHECK(takes(choices, text) == (text.size() % 4 == 3));
  CHECK_REFUSED(UnsupportedError, "the pattern (?<=a)b: a lookbehind",
                regex_filter("(?<=a)b", tokenizer, std::vector{end}));
  CHECK_REFUSED(InputError, "allows no value", choice_filter({}, tokenizer, std::vector{end}));
}

TEST_CASE_FIXTURE(Filtered, "keys from a list come once each") {
  check(R"({"propertyNames": {"enum": ["a", "b", 1]}, "additionalProperties": {"type": "integer"}})",
        {"{}", R"({"b": 1})", R"({"a": 1, "b": 2})"}, {R"({"a": 1, "a": 2})", R"({"c": 1})", R"({"a": ""})"});
}

TEST_CASE_FIXTURE(Filtered, "a schema that cannot be held is refused with the cause") {
  for (const auto& [schema, cause] : std::initializer_list<std::pair<const char*, const char*>>{
           {R"({"properties": {"a": {"items": {"if": {}}}}})", "at #/properties/a/items: the keyword if"},
           {R"({"minlength": 1})", "the keyword minlength"},
           {R"({"not": {"type": "null"}})", "the keyword not"},
           {R"({"$ref": "other.json"})", "the keyword $ref"},
           {R"({"$ref": "#/items", "items": {"$id": "inner"}})", "with a $id"},
           {R"({"format": "phone"})", "format cannot be enforced for phone"},
           {R"({"multipleOf": 0.1})", "the keyword multipleOf"},
           {R"({"uniqueItems": true})", "the keyword uniqueItems"},
           {R"({"minProperties": 2})", "the keyword minProperties"},
           {R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})", "might fit both #/oneOf/0 and #/oneOf/1"},
           {R"({"pattern": "(a)\\1"})", "a backreference"},
           {R"({"pattern": "^[^]]+$"})", "begins with ]"},
           {R"({"pattern": "\\012"})", "an octal escape"},
           {R"({"required": ["größe"], "patternProperties": {"^\\w+$": false}})", "a named key that is not ASCII"},
           {R"({"pattern": "(?<=a)b"})", "a lookbehind"},
           {R"({"pattern": "\\p{L}"})", "the escape \\p"}})
    CHECK_REFUSED(UnsupportedError, cause, filter_for(schema));
  CHECK_REFUSED(InputError, "refers to itself", filter_for(R"({"anyOf": [{"$ref": "#"}]})"));
  CHECK_REFUSED(InputError, "a place that the schema has", filter_for(R"({"$ref": "#/$defs/a"})"));
  CHECK_REFUSED(InputError, "a ( that is not closed", filter_for(R"({"pattern": "(a"})"));
  CHECK_REFUSED(InputError, "the limit of", filter_for(R"({"pattern": "(a{999}){999}"})"));
  std::string scattered;  // each repeat of a class holds all its ranges
  for (char32_t code = 0x100; code < 0x900; code += 2) detail::append_char(scattered, code);
  CHECK_REFUSED(InputError, "steps", regex_filter("[" + scattered + "]{190000}", tokenizer, std::vector{end}));
  CHECK_REFUSED(InputError, "not valid JSON", filter_for("{"));
  std::string doubling = R"({"type": "string", "allOf": [{"type": "null"}, {"$ref": "#/$defs/0"}], "$defs": {)";
  for (int level = 0; level < 30; ++level) {
    const std::string next = detail::concat(R"({"$ref": "#/$defs/)", level + 1, R"("})");
    doubling += detail::concat("\"", level, R"(": {"allOf": [)", next, ",", next, ",", next, "]},");
  }
  CHECK_REFUSED(InputError, "allows no value", filter_for(doubling + R"("30": true}})"));
  CHECK_REFUSED(InputError, "type is \"text\"", filter_for(R"({"type": "text"})"));
  CHECK_REFUSED(InputError, "required is true", filter_for(R"({"required": true})"));
  CHECK_REFUSED(InputError, "at #/items: it is 1", filter_for(R"({"items": 1})"));
  for (const char* schema : {"false", R"({"enum": []})", R"({"type": "null", "enum": [1]})",
                             R"({"required": ["a"], "additionalProperties": false})", R"({"minimum": 2, "maximum": 1})",
                             R"({"pattern": "^a$", "minLength": 2})",
                             R"({"type": "object", "required": ["a"], "properties": {"a": {"$ref": "#"}}})"})
    CHECK_REFUSED(InputError, "allows no value", filter_for(schema));
  CHECK_REFUSED(InputError, "needs an end token", json_schema_filter("{}", tokenizer, {}));
  CHECK_REFUSED(UnsupportedError, "blanks between",
                json_schema_filter("{}", Tokenizer(tokenizer_file("bert_cased")), std::vector{end}));

  std::vector<float> logits(tokenizer.size());
  CHECK_REFUSED(InputError, "has left the schema", filter_for("{}")(logits, tokenizer.encode("}", {false})));
  CHECK_REFUSED(InputError, "no token of the model", filter_for("{}")(std::span(logits).first(3), {}));
}
