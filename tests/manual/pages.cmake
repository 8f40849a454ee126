# Turns each of the Markdown files in DOCUMENTS into a test that runs its `cpp` blocks, and writes them all to OUTPUT.
#
# - The blocks of a page continue one another, and may use `folder` and `tokens`. A paragraph that begins with a
#   declaration goes into the page's namespace. A block with a `main` is called with `folder` as its argument.
# - A `text` block states what the `cpp` block before it prints. If it ends with "…", it states how that begins.
# - `folder` is a tiny checkpoint. After `<!-- model: granite -->` it is that real model, up to the next such comment,
#   and `<!-- model: tiny -->` goes back. page.hpp says when a real model is skipped.
cmake_minimum_required(VERSION 3.25)

# The manual's programs may leave a result unused.
set(includes "#pragma GCC system_header\n#include <gatefold/text.hpp>\n#include <iostream>\n#include \"manual/page.hpp\"\n")
set(code "")
foreach(document IN LISTS DOCUMENTS)
  file(READ "${document}" text)
  # These three would break a CMake list.
  string(REPLACE ";" "@semicolon@" text "${text}")
  string(REPLACE "[" "@open@" text "${text}")
  string(REPLACE "]" "@close@" text "${text}")
  if(NOT text MATCHES "```cpp")
    continue()
  endif()
  string(REGEX MATCHALL "```(cpp|text)\n[^`]*```|<!-- model: [a-z0-9-]+ -->" parts "${text}")
  set(declarations "")
  set(statements "{\n")
  set(depth_end "}")
  foreach(part IN LISTS parts)
    if(part MATCHES "^<!-- model: ([a-z0-9-]+)")
      if(depth_end STREQUAL "}}")
        string(APPEND statements "}\n")
      endif()
      set(depth_end "}}")
      string(APPEND statements "if(const auto folder = this_page.model(\"${CMAKE_MATCH_1}\"); !folder.empty()) {\n")
    elseif(part MATCHES "^```text\n(.*)```")
      string(APPEND statements "this_page.check_output(R\"output(${CMAKE_MATCH_1})output\");\n")
    else()
      string(REGEX REPLACE "```(cpp\n)?" "" block "${part}")
      string(REGEX MATCHALL "#include [^\n]*\n" own "${block}")
      string(APPEND includes ${own})
      string(REGEX REPLACE "#include [^\n]*\n" "" block "${block}")
      string(APPEND statements "this_page.forget_output();\n")
      string(REGEX REPLACE "\n\n([^ ])" "\n;\\1" paragraphs "${block}")
      foreach(paragraph IN LISTS paragraphs)
        if(paragraph MATCHES "^\n*(//[^\n]*\n)*(namespace|using|template|struct|static_assert|int main|gf::Family [a-z0-9_]+\\()")
          string(APPEND declarations "${paragraph}")
        else()
          string(APPEND statements "${paragraph}")
        endif()
      endforeach()
      if(block MATCHES "int main")
        string(APPEND statements "this_page.run_program(main, folder);\n")
      endif()
    endif()
  endforeach()
  cmake_path(GET document STEM name)
  string(MAKE_C_IDENTIFIER "${name}" space)
  string(APPEND code "namespace page_${space} {\nnamespace gf = gatefold;\n${declarations}"
         "TEST_CASE(\"the programs of ${name}.md run, and print what it says\") {\n"
         "gf::test::Page this_page(\"${name}\");\nconst auto folder = this_page.model(\"tiny\");\n"
         "const std::vector<gf::Token> tokens{5, 80, 31, 7, 200, 12};\n${statements}${depth_end}\n}\n}\n")
endforeach()

set(semicolon ";")
set(open "[")
set(close "]")
string(CONFIGURE "${includes}${code}" code @ONLY)
file(WRITE "${OUTPUT}" "${code}")
