# Gathers the C++ blocks of DOCUMENTS into the file OUTPUT, so that the build compiles them.
#
# Each document gets a namespace, and its blocks continue one another. A paragraph that begins with a declaration goes
# into that namespace, and any other into one function, which has `folder` and `tokens`.
cmake_minimum_required(VERSION 3.25)

set(includes "#include <gatefold/text.hpp>\n#include <iostream>\n")
set(code "")
foreach(document IN LISTS DOCUMENTS)
  file(READ "${document}" text)
  # These three would break a CMake list.
  string(REPLACE ";" "@semicolon@" text "${text}")
  string(REPLACE "[" "@open@" text "${text}")
  string(REPLACE "]" "@close@" text "${text}")
  string(REGEX MATCHALL "```cpp\n[^`]*```" blocks "${text}")
  string(REGEX REPLACE "```(cpp\n)?" "" blocks "${blocks}")
  string(REGEX MATCHALL "#include [^\n]*\n" own "${blocks}")
  string(APPEND includes ${own})
  string(REGEX REPLACE "#include [^\n]*\n" "" blocks "${blocks}")
  string(REGEX REPLACE "\n\n([^ ])" "\n;\\1" paragraphs "${blocks}")
  set(declarations "")
  set(statements "")
  foreach(paragraph IN LISTS paragraphs)
    if(paragraph MATCHES "^\n*(//[^\n]*\n)*(namespace|using|template|struct|static_assert|int main)")
      string(APPEND declarations "${paragraph}")
    else()
      string(APPEND statements "${paragraph}")
    endif()
  endforeach()
  cmake_path(GET document STEM name)
  string(MAKE_C_IDENTIFIER "${name}" name)
  string(APPEND code "namespace in_${name} {\nnamespace gf = gatefold;\n${declarations}"
         "void snippets(const std::filesystem::path& folder, const std::vector<gf::Token>& tokens) {\n${statements}}\n}\n")
endforeach()

set(semicolon ";")
set(open "[")
set(close "]")
string(CONFIGURE "${includes}${code}" code @ONLY)
file(WRITE "${OUTPUT}" "${code}")
