// The subset of Jinja against transformers, and its refusals and limits.
#include <doctest/doctest.h>

#include <gatefold/io/json.hpp>
#include <gatefold/text.hpp>

#include "support/chat.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

std::string output(const std::string& source) { return rendered(template_of(source)); }

std::string times(int count, const std::string& text) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

}  // namespace

TEST_CASE("each construct of Jinja gives transformers' text") {
  for (const char* name : {"reference.json", "formatting.json"}) {
    const detail::Json reference = detail::read_json(chat_fixture(name));
    const TemplateOptions options{.variables = reference["variables"].get<std::string>(), .now = reference_time};
    REQUIRE(reference["snippets"].size() > 20);
    for (const detail::Json& pair : reference["snippets"]) {
      const auto source = pair[0].get<std::string>();
      INFO(source);
      CHECK(rendered(template_of(source), options) == pair[1].get<std::string>());
    }
  }
}

TEST_CASE("a construct outside the subset is refused by name") {
  for (const auto& [source, name] : {std::pair{"\n{% include 'a' %}", "line 2: the statement include"},
                                     {"{% raw %}{{ ? {% endraw %}", "the statement raw"},
                                     {"{% call m() %}{% endcall %}", "the statement call"},
                                     {"{% for a in [] recursive %}{% endfor %}", "recursive"},
                                     {"\n\n{{ 'a' | wordwrap }}", "line 3: the filter wordwrap"},
                                     {"{{ ['a'] | map('urlize') | list }}", "the filter urlize"},
                                     {"{{ 'a' is escaped }}", "the test escaped"},
                                     {"{{ 'a'.zfill(3) }}", "the method zfill"},
                                     {"{{ [].append(1) }}", "the method append of a list"},
                                     {"{{ lipsum() }}", "the function lipsum"},
                                     {"{{ 1 | tojson(colour=1) }}", "the argument colour of tojson"},
                                     {"{{ '1' | int(0, 16) }}", "int with 2 arguments"},
                                     {"{{ range(*[1]) }}", "unpacking"},
                                     {"{{ '%c' % 60 }}", "the format %c"},
                                     {"{{ '{:#x}'.format(1) }}", "the format #x"},
                                     {"{{ 'a'.istitle() }}", "the method istitle"},
                                     {"{{ strftime_now('%c') }}", "the date format %c"},
                                     {"{{ 2 ** 64 }}", "beyond 64 bits"},
                                     {"{{ [namespace()] }}", "a namespace within"}}) {
    const std::string text = source;
    CHECK_REFUSED(UnsupportedError, name, output(text));
  }
}

TEST_CASE("a malformed template is refused with its line") {
  CHECK_REFUSED(FileError, "line 2: a tag has no end", output("\n{{ a\n\n"));
  CHECK_REFUSED(FileError, "a comment has no end", output("{# a"));
  CHECK_REFUSED(FileError, "a string has no end", output("{{ 'a\\' }}"));
  CHECK_REFUSED(FileError, "expected endif, found the end", output("{% if a %}"));
  CHECK_REFUSED(FileError, "line 3: unexpected endfor", output("{% if a %}\n\n{% endfor %}"));
  CHECK_REFUSED(FileError, "expected a value, found }}", output("{{ 1 + }}"));
  CHECK_REFUSED(FileError, "expected a comma or ]", output("{{ [1 2] }}"));
  CHECK_REFUSED(FileError, "break is outside a loop", output("{% break %}"));
  CHECK_REFUSED(FileError, "names no character", output("{{ '\\ud800' }}"));
  CHECK_REFUSED(FileError, "UTF-8 at byte 1", output("a\xff"));
}

TEST_CASE("a template that fails names the cause, and can be used again") {
  const ChatTemplate format = template_of("{% if no %}\n{{ raise_exception('Not\\nso') }}{% endif %}fine");
  CHECK_REFUSED(InputError, "line 2: Not?so", rendered(format, {.variables = R"({"no": true})"}));
  CHECK(rendered(format) == "fine");
  CHECK_REFUSED(InputError, "name is undefined", output("{{ 'a' + messages[0].name }}"));
  CHECK_REFUSED(InputError, "nothing is undefined", output("{{ nothing.more }}"));
  CHECK_REFUSED(InputError, "+ does not take a string and an integer", output("{{ 'a' + 1 }}"));
  CHECK_REFUSED(InputError, "division by zero", output("{{ 1 % 0 }}"));
  CHECK_REFUSED(InputError, "found none", output("{% for a in none %}{% endfor %}"));
  CHECK_REFUSED(InputError, "2 values to unpack", output("{% set a, b = [1] %}"));
}

TEST_CASE("a format string that does not fit its values is refused with the cause") {
  for (const auto& [expression, cause] : {std::pair{"'{} {}'.format(1)", "needs 2 values, but has 1"},
                                          {"'{a}'.format(b=1)", "no value for a"},
                                          {"'{0} {}'.format(1)", "mixes {} with numbered"},
                                          {"'{'.format()", "has no end"},
                                          {"'a}'.format()", "a single }"},
                                          {"'{:d}'.format('a')", "expected a number"},
                                          {"'{:x}'.format(1.5)", "expected an integer"},
                                          {"'{:3}'.format(none)", "found none"},
                                          {"'%s' % (1, 2)", "takes 1 of its 2 values"},
                                          {"'%(a' % {}", "has no end"},
                                          {"'{:99999999999999999999}'.format(1)", "characters in a string"},
                                          {"'{:.999f}'.format(1)", "digits after the point"},
                                          {"('{0!s:.0}' * 9999).format('a' * 1000 * 1000)", "steps"}}) {
    const std::string source = std::string("{{ ") + expression + " }}";
    CHECK_REFUSED(InputError, cause, output(source));
  }
}

TEST_CASE("loops, depth and output are bounded") {
  const std::string often = "{% set s = namespace(a='ab') %}{% for i in range(99) %}";
  CHECK_REFUSED(InputError, "steps",
                output("{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}"));
  CHECK_REFUSED(InputError, "numbers in a range", output("{{ range(10 ** 12) }}"));
  CHECK_REFUSED(InputError, "characters in a string", output(often + "{% set s.a = s.a + s.a %}{% endfor %}"));
  CHECK_REFUSED(InputError, "characters in a string", output(often + "{{ 'a' * 1000 * 1000 }}{% endfor %}"));
  CHECK_REFUSED(InputError, "items in a list", output("{{ [1] * 10 ** 12 }}"));
  CHECK_REFUSED(InputError, "nesting", output(often + "{% set s.a = [s.a, s.a] %}{% endfor %}"));
  CHECK_REFUSED(InputError, "nesting", output("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}"));
  CHECK_REFUSED(InputError, "nesting", output("{{ 1" + times(20000, "+1") + " }}"));
  for (const char* opening : {"(", "[", "-", "not ", "1 < ", "1 if 1 else "})
    CHECK_REFUSED(FileError, "nesting", output("{{ " + times(1000, opening) + " }}"));
  CHECK_REFUSED(FileError, "nesting", output(times(1000, "{% if a %}")));
  CHECK_REFUSED(FileError, "bytes in a template", output(std::string(1'000'001, 'a')));
  CHECK_REFUSED(InputError, "nesting", rendered(template_of("a"), {.tools = times(1000, "[")}));
}
