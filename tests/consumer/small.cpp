// A user's program that compiles in seconds. It shows that a target brings our headers and each of its dependencies.
#include <cstdio>
#include <gatefold/tensor/tensor.hpp>
#include <xsimd/xsimd.hpp>

#ifdef WITH_IO
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <nlohmann/json_fwd.hpp>
#endif
#ifdef WITH_TEXT
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>
#endif

int main() {
  gatefold::Tensor<float, 2> pair{1, 2};
  pair += pair;
  bool works = pair(1) == 4;
#ifdef WITH_TEXT
  works = works && pcre2_config(PCRE2_CONFIG_VERSION, nullptr) > 0 && utf8proc_tolower('A') == 'a';
#endif
  std::puts(works ? "ok" : "wrong");
  return works ? 0 : 1;
}
