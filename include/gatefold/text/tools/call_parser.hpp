// Reads one tool call, or as much of it as has been written, and turns its arguments into JSON.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "../chat/message.hpp"
#include "../stop_strings.hpp"
#include "tool_set.hpp"

namespace gatefold::detail {

/// Thrown where more text must come before anything can be said.
struct TextEnds {};

/// Reads text in which blanks do not count, and values as JSON, Python or a `ToolSyntax` writes them. Its functions
/// throw `TextEnds`, or `InputError` for what no further text can mend.
class LooseReader {
 public:
  std::string_view rest;

  LooseReader(std::string_view text, bool complete, std::string_view quote = {})
      : rest(text), complete_(complete), quote_(quote) {}

  /// Takes the word, if it comes next.
  [[gnu::noinline]] bool take(std::string_view word) {
    std::string_view text = rest;
    for (const char letter : word) {
      if (blanks.find(letter) != std::string_view::npos) continue;
      text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
      if (text.empty() && !complete_) throw TextEnds();
      if (!text.starts_with(letter)) return false;
      text.remove_prefix(1);
    }
    rest = text;
    return true;
  }

  [[gnu::noinline]] bool sees(std::string_view word) const { return LooseReader(*this).take(word); }

  [[gnu::noinline]] void expect(std::string_view word) {
    if (!take(word)) refuse(without_last_blanks(without_first_blanks(word)));
  }

  /// The text up to a blank or one of `ends`.
  [[gnu::noinline]] std::string word(std::string_view ends, std::string_view what) {
    skip_blanks();
    const std::size_t size = rest.find_first_of(concat(ends, blanks));
    if (size == std::string_view::npos && !complete_) throw TextEnds();
    if (size == 0 || rest.empty()) refuse(what);
    return std::string(advance(size));
  }

  /// Takes the text up to `ending`, and that. If it has not come yet, `partial` gets what is sure to lie before it.
  [[gnu::cold]] std::string_view until(std::string_view ending, std::string* partial) {
    const std::string_view mark = without_last_blanks(without_first_blanks(ending));
    const std::string_view lead = ending.substr(0, static_cast<std::size_t>(mark.data() - ending.data()));
    const std::size_t end = rest.find(mark);
    std::string_view text =
        rest.substr(0, std::min(end, rest.size() - (end == std::string_view::npos ? begun_at_end(rest, mark) : 0)));
    if (text.ends_with(lead)) text.remove_suffix(lead.size());
    if (end == std::string_view::npos && partial != nullptr) *partial += '"' + escaped(text);
    if (end == std::string_view::npos) more(mark);
    advance(end + mark.size());
    return text;
  }

  /// Appends a value to `json`. What it has appended when it throws `TextEnds` will not change.
  [[gnu::cold]] void value(std::string& json, std::size_t depth = 0) {
    if (depth == jinja::max_nesting) refuse("values that are nested less deeply");
    if (take("{")) return items(json, "{}", depth);
    if (take("[")) return items(json, "[]", depth);
    if (take("(")) return items(json, "()", depth);
    if (string(json)) return;
    std::string scalar = word(",:)]}<", "a value");
    if (scalar == "True") scalar = "true";
    if (scalar == "False") scalar = "false";
    json += scalar == "None" ? "null" : scalar;
  }

  /// Reads a string, with or without quotes, and its colon.
  [[gnu::cold]] std::string key() {
    std::string json;
    std::string name = string(json) ? jinja::to_utf8(jinja::read_value(json, "a key").text()) : word(":,{}", "a key");
    expect(":");
    return name;
  }

  static std::string escaped(std::string_view text) {
    const std::string json = Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
    return json.substr(1, json.size() - 2);
  }

  /// Takes these blanks if they come next.
  void skip(std::string_view some) {
    if (!complete_ && rest.size() < some.size() && some.starts_with(rest)) throw TextEnds();
    if (rest.starts_with(some)) advance(some.size());
  }

 private:
  static constexpr std::string_view blanks = " \t\r\n";

  void skip_blanks() { advance(rest.find_first_not_of(blanks)); }

  std::string_view advance(std::size_t size) {
    return std::exchange(rest, rest.substr(std::min(size, rest.size()))).substr(0, size);
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    const std::string_view found = without_first_blanks(rest);
    fail<InputError>("expected ", expected,
                     found.empty() ? ", but the text ends" : concat(", but found ", excerpt(found, 20)));
  }

  [[noreturn]] void more(std::string_view expected) {
    if (!complete_) throw TextEnds();
    rest = {};
    refuse(expected);
  }

  [[gnu::cold]] void items(std::string& json, std::string_view brackets, std::size_t depth) {
    const bool object = brackets == "{}";
    json += object ? '{' : '[';
    for (const char* comma = ""; !take(brackets.substr(1)); comma = ", ") {
      if (*comma != 0) expect(",");
      if (*comma != 0 && take(brackets.substr(1))) break;
      json += object ? concat(comma, "\"", escaped(key()), "\": ") : comma;
      value(json, depth + 1);
    }
    json += object ? '}' : ']';
  }

  [[gnu::cold]] bool string(std::string& json) {
    if (!quote_.empty() && take(quote_)) {
      const std::string_view text = until(quote_, &json);
      json += concat("\"", escaped(text), "\"");
      return true;
    }
    const bool single = take("'");
    if (!single && !take("\"")) return false;
    for (json += '"';;) {
      json += escaped(advance(rest.find_first_of(single ? "\\'" : "\\\"")));
      if (rest.empty() || rest == "\\") more("the end of a string");
      if (advance(1) != "\\") break;
      const std::string_view letter = advance(first_char(rest).size);
      json += letter == "'" ? "'" : concat("\\", letter == "x" ? "u00" : letter);
    }
    json += '"';
    return true;
  }

  bool complete_;
  std::string_view quote_;
};

class CallParser {
 public:
  /// As far as it has been read. The name and the arguments so far will not change.
  ToolCall call;

  /// The first thing that is wrong with the call, and that does not keep it from being read to its end.
  std::string error;

  CallParser(LooseReader& text, const ToolSyntax& syntax, std::span<Tool> tools)
      : text_(text), syntax_(syntax), tools_(tools) {}

  /// Throws as `LooseReader` does.
  [[gnu::cold]] void read() {
    for (std::string_view rest = syntax_.call; !rest.empty();) {
      const auto [literal, word] = next_placeholder(rest);
      text_.expect(literal);
      if (word == "$call") read_object();
      if (word == "$json") read_json();
      if (word == "$arguments") read_arguments(rest);
      if (word != "$name") continue;
      set_name(text_.word("<>[({\"", "the name of a tool"));
      if (!syntax_.id_mark.empty() && text_.take(syntax_.id_mark)) call.id = text_.word("<[{", "an id");
    }
    if (error.empty()) check_arguments();
  }

 private:
  void reject(std::string why) {
    if (error.empty()) error = std::move(why);
  }

  [[gnu::cold]] void check_arguments() try {
    const jinja::Value arguments = jinja::read_value(call.arguments, "the arguments");
    if (!arguments.is(jinja::Type::mapping)) return reject("the arguments are no object");
    tool_->check(arguments);
  } catch (const InputError& wrong) {
    reject(wrong.what());
  }

  [[gnu::cold]] void set_name(const std::string& name) {
    const auto found = std::ranges::find(tools_, name, &Tool::name);
    if (found == tools_.end()) return reject(concat("there is no tool named ", excerpt(name)));
    if (tool_ != nullptr) return reject("the call has two names");
    tool_ = &*found;
    call.name = name;
  }

  [[gnu::cold]] void reject_value(std::string why) {
    reject(std::move(why));
    std::string json;
    text_.value(json);
  }

  [[gnu::cold]] std::string read_string() {
    std::string json;
    text_.value(json);
    return jinja::to_utf8(jinja::read_value(json, "a value").text());
  }

  /// Some models write the object as a string.
  [[gnu::cold]] void read_json() {
    if (!call.arguments.empty()) return reject_value("the call has its arguments twice");
    if (!text_.sees("\"")) return text_.value(call.arguments);
    call.arguments = read_string();
  }

  [[gnu::cold]] void read_object() {
    text_.expect("{");
    do {
      const std::string key = text_.key();
      if (key == syntax_.arguments_key || key == "arguments" || key == "parameters") {
        read_json();
      } else if (key == "name") {
        set_name(read_string());
      } else if (key == "id") {
        call.id = read_string();
      } else if (key != "type" || !(text_.take(R"("function")") || text_.take("'function'"))) {
        reject_value(concat("the call has the key ", excerpt(key)));
      }
    } while (text_.take(","));
    text_.expect("}");
    if (tool_ == nullptr) reject("the call has no name");
    if (call.arguments.empty()) call.arguments = "{}";
  }

  /// `closing` is what follows them.
  [[gnu::cold]] void read_arguments(std::string_view closing) {
    const schema::ArgumentForm form = argument_form(syntax_);
    call.arguments = "{";
    for (const char* comma = ""; !text_.sees(closing); comma = ", ") {
      if (*comma != 0) text_.expect(form.separator);
      text_.expect(form.before);
      const std::string key(without_first_blanks(
          without_last_blanks(text_.until(without_first_blanks(form.between).substr(0, 1), nullptr))));
      text_.expect(without_first_blanks(form.between).substr(1));
      call.arguments += concat(comma, "\"", LooseReader::escaped(key), "\": ");
      if (form.raw_strings) {
        text_.skip(form.between.substr(without_last_blanks(form.between).size()));
        read_text(key, form.after);
      } else {
        text_.value(call.arguments);
        text_.expect(form.after);
      }
    }
    call.arguments += '}';
  }

  /// Only the tool's schema tells the string 12 from the number.
  [[gnu::cold]] void read_text(const std::string& key, std::string_view ending) {
    const bool is_string = tool_ == nullptr || tool_->is_always_string(key);
    const std::string_view text = text_.until(ending, is_string ? &call.arguments : nullptr);
    const std::string other = is_string ? "" : as_other_value(key, text);
    call.arguments += other.empty() ? concat("\"", LooseReader::escaped(text), "\"") : other;
  }

  /// Its JSON, or nothing if it is best taken as a string.
  [[gnu::cold]] std::string as_other_value(const std::string& key, std::string_view text) try {
    LooseReader reader(text, true);
    std::string json;
    reader.value(json);
    const jinja::Value value = jinja::read_value(json, "");
    if (!without_first_blanks(reader.rest).empty() || value.is(jinja::Type::string)) return "";
    return tool_->allows(key, value) || !tool_->allows(key, jinja::Value(jinja::from_utf8(text))) ? json : "";
  } catch (const InputError&) {
    return "";
  }

  LooseReader& text_;
  const ToolSyntax& syntax_;
  std::span<Tool> tools_;
  Tool* tool_ = nullptr;
};

}  // namespace gatefold::detail
