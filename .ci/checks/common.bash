# What the checks share. Each one works in a folder of its own outside the checkout, and most build a user's project there.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
tools=$root/build/tools
deps=$tools/deps
release=$root/build/release
fixtures=$root/tests/fixtures
launch=$root/.ci/launch
warnings=(-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Werror)

export CMAKE_GENERATOR=Ninja CMAKE_BUILD_PARALLEL_LEVEL=1 CMAKE_CXX_COMPILER_LAUNCHER=$launch
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp -r "$root/tests/consumer" consumer

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# build_and_test SOURCE [cmake's arguments]
build_and_test() {
  cmake -S "$1" -B build -DFIXTURES="$fixtures" "${@:2}"
  cmake --build build
  ctest --test-dir build --output-on-failure --no-tests=error
}

# expect_paths "NAMES" COMMAND...: the consumer must pass on just those SIMD paths.
expect_paths() {
  local found
  found=$("${@:2}" "$fixtures" | tr -d '\r')
  [[ $found == "$1 ok" ]] || fail "expected the paths '$1' from ${*:2}, which printed '$found'"
}

# A line for each function that has a section of its own: its name, and its machine code.
inline_functions() {
  "$1" -s "$2" | awk '/^Contents of section/ { wanted = $4 ~ /^\.text\._Z/; if (wanted) printf "\n%s ", $4; next }
    wanted { printf "%s%s%s%s", $2, $3, $4, $5 } END { print "" }' | grep . || true
}

# The linker keeps one copy of an inline function. If a path's copy differed, old CPUs could get its new instructions.
# no_shared_code OBJDUMP LIBRARY_OBJECTS...
no_shared_code() {
  local object paths=0
  for object in "${@:2}"; do inline_functions "$1" "$object"; done | LC_ALL=C sort -u | cut -d ' ' -f 1 | uniq -d >differing
  for object in "${@:2}"; do
    [[ $object == *_paths/* ]] || continue
    inline_functions "$1" "$object" | cut -d ' ' -f 1 >own
    [[ -s own ]] || fail "no functions were found in $object"
    ! grep -Fxf differing own || fail "$object shares the functions above with another unit"
    paths=$((paths + 1))
  done
  ((paths > 1)) || fail "no paths to compare"
}

# check_plugin HOST PLUGIN: the consumer as a plugin exports only its entry and the standard library's templates, none
# of them for a type of ours, and it unloads.
check_plugin() {
  nm -D --defined-only "$2" >exported
  ! grep -vE ' (run_consumer$|_Z(Z|GVZ|T[ISV])?N?[KRO]*(S[tabsiod]|9__gnu_cxx)|_Z(nw|dl)|_ZT[IS][PFA])' exported || fail "the plugin exports the symbols above"
  ! grep -E '8gatefold|8nlohmann|[0-9]xt[0-9]' exported || fail "the plugin exports the symbols above"
  ! grep ' u ' exported | grep -v 4nposE || fail "the symbols above keep a plugin loaded; add them to core/unloadable.hpp"
  "$1" "$2" "$fixtures"
}

# The files of the project, committed or not, as a new folder.
copy_checkout() {
  mkdir "$1"
  git -C "$root" ls-files -z --cached --others --exclude-standard | tar -C "$root" -c --null -T - | tar -C "$1" -x
}

# install_package PREFIX [COMMAND]: installs a copy of the checkout from staging/ into first/, and runs COMMAND. Then it
# moves the result to PREFIX, and removes the copy.
install_package() {
  copy_checkout source
  cmake -S source -B staging -DGATEFOLD_BUILD_{TESTS,EXAMPLES,BENCHMARKS}=OFF
  cmake --install staging --prefix first
  "${@:2}"
  mv first "$1"
  rm -r source staging
}
