# What the checks share. Each one builds a user's project in a folder outside the checkout, on one core.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
tools=$root/build/tools
deps=$tools/deps
fixtures=$root/tests/fixtures
warnings=(-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Werror)

export CMAKE_GENERATOR=Ninja CMAKE_BUILD_PARALLEL_LEVEL=1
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

# The linker keeps one copy of a weak symbol. If a path's object shared one, old CPUs could get its new instructions.
# no_shared_code NM LIBRARY_OBJECTS...
no_shared_code() {
  local object shared
  (($# > 3)) || fail "no objects to compare"
  shared=$(for object in "${@:2}"; do "$1" --defined-only "$object" | awk '$2 ~ /^[WT]$/ {print $3}'; done | sort | uniq -d)
  for object in "${@:2}"; do
    [[ $object == *_paths/* ]] || continue
    ! "$1" --defined-only "$object" | awk '{print $3}' | grep -Fxf <(echo "${shared:-none}") | grep -v __clang_call_terminate ||
      fail "$object shares the functions above with another unit"
  done
}

# The files of the project, committed or not, as a new folder.
copy_checkout() {
  mkdir "$1"
  git -C "$root" ls-files -z --cached --others --exclude-standard | tar -C "$root" -c --null -T - | tar -C "$1" -x
}
