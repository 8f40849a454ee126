"""Runs clang-tidy on all C++, with compiler warnings as errors.

clang-tidy spends nearly all its time in the headers that the sources share. So it reads the tests as one translation
unit and the other programs as a second, each source in a namespace of its own. The second has all the library's
definitions inline, and the kernels go through once for each file of primitives. tidy_plugin.cpp keeps clang-tidy out of
other libraries' headers, and in the tests' unit out of ours too.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
STRICT = ("-Werror", "-Wno-unknown-warning-option", "-ferror-limit=0")
KERNELS = ("avx512_vnni", "avx_vnni", "sse2")
ARM = ("--target=aarch64-linux-gnu", "-march=armv8.2-a+dotprod")
COMPILED = tuple(f"-DGATEFOLD_COMPILED_{part}" for part in ("CORE", "IO", "TEXT"))
CONSUMER = ("-DWITH_TEXT", "-DPCRE2_CODE_UNIT_WIDTH=8")
PLUGIN = ROOT / ".ci/tidy_plugin.cpp"
SINGLES = (ROOT / "tests/main.cpp", ROOT / "cmake/sources/dispatch.cpp")


def flags_of(command: str) -> list[str]:
    """The flags of a compile command that decide what the source means and what it is warned about."""
    joined = command.replace("-isystem ", "-isystem")
    return [word for word in shlex.split(joined) if word.startswith(("-I", "-isystem", "-D", "-W", "-std", "-m"))]


def unit_of(sources: list[Path]) -> str:
    """Every header first, so that none is read inside a namespace."""
    headers: list[str] = []
    bodies: list[str] = []
    for number, source in enumerate(sources):
        text = source.read_text(encoding="utf-8")
        for name in re.findall(r'^#include ([<"].*[>"])', text, re.MULTILINE):
            if name in ('"model_type.hpp"', '"rtneural_peer.hpp"', "<windows.h>"):  # only some builds include these
                continue
            beside = source.parent / name[1:-1]
            headers.append(f'#include "{beside}"' if beside.is_file() else f"#include {name}")
        body = f'#include "{source}"'
        alone = re.search(r"^(TEST_CASE|int main|using namespace)", text, re.MULTILINE)
        bodies.append(f"namespace source_{number} {{\n{body}\n}}" if alone else body)
    return "\n".join([*dict.fromkeys(headers), *bodies, ""])


def build_plugin(build: Path) -> Path:
    library = build / "tidy_plugin.so"
    flags = ["-std=c++17", "-shared", "-fPIC", "-isystem", "/usr/lib/llvm-19/include"]
    subprocess.run(["clang++-19", *flags, str(PLUGIN), "-o", str(library)], check=True)
    return library


def findings(plugin: Path, source: Path, flags: list[str]) -> str:
    """What clang-tidy objects to; empty if the source is clean."""
    options = ["-quiet", f"--load={plugin}", f"--config-file={ROOT / '.clang-tidy'}"]
    command = [str(ROOT / ".ci/launch"), "clang-tidy-19", *options, str(source), "--", *flags, *STRICT]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return "" if result.returncode == 0 else f"{source.name}:\n{result.stdout}{result.stderr}"


def sees_our_templates(plugin: Path, build: Path) -> bool:
    """Whether a fault is found that shows only once a template in a header of ours is instantiated."""
    header = build / "canary/include/gatefold/half.hpp"
    header.parent.mkdir(parents=True, exist_ok=True)
    header.write_text("template <class T> double half(T x) { return 1.0 * (x / 2); }\n", encoding="utf-8")
    source = build / "canary/half.cpp"
    source.write_text(f'#include "{header}"\ndouble one() {{ return half(3); }}\n', encoding="utf-8")
    return "bugprone-integer-division" in findings(plugin, source, [])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build folder in which everything has been built")
    build: Path = parser.parse_args().build.resolve()
    entries = json.loads((build / "compile_commands.json").read_text(encoding="utf-8"))
    flags = {Path(entry["file"]): flags_of(entry["command"]) for entry in entries}

    listed = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard", "*.cpp"], cwd=ROOT, text=True)
    sources = [ROOT / name for name in listed.splitlines() if ROOT / name != PLUGIN]
    tests = [source for source in sources if source.is_relative_to(ROOT / "tests") and source.name != "main.cpp"]
    tests = [source for source in tests if not source.is_relative_to(ROOT / "tests/consumer")]
    parts = sorted((ROOT / "cmake/sources").glob("*.cpp"))
    library = [source for source in parts if "#define GATEFOLD_INLINE" in source.read_text(encoding="utf-8")]
    programs = [source for source in sources if source not in (*tests, *library, *SINGLES)]

    def flags_in(*folders: str) -> list[str]:
        """The flags of all that is built from those folders. Most sources are only parts of joined units."""
        tops = [top / folder for top in (ROOT, build) for folder in folders]
        built = [source for source in flags if any(map(source.is_relative_to, tops))]
        return list(dict.fromkeys(flag for source in built for flag in flags[source]))

    program_flags = [flag for flag in flags_in("examples", "benchmarks") if flag not in COMPILED]
    units = {  # only an optimised file compiles fixed-size code
        "all_tests.cpp": (unit_of(tests), [*flags_in("tests"), f"-isystem{ROOT / 'include'}"]),
        "all_programs.cpp": (unit_of(programs), [*program_flags, *CONSUMER, "-O1"]),
    }
    jobs: list[tuple[Path, list[str]]] = []
    for name, (text, unit_flags) in units.items():
        (build / name).write_text(text, encoding="utf-8")
        jobs.append((build / name, unit_flags))
    paths = build / "gatefold_compiled_paths"
    jobs += [(source, flags[source]) for source in (*SINGLES, *(paths / f"{name}.cpp" for name in KERNELS))]
    jobs.append((paths / "sse2.cpp", [flag for flag in flags[paths / "sse2.cpp"] if flag[:2] != "-m"] + list(ARM)))

    plugin = build_plugin(build)
    if not sees_our_templates(plugin, build):
        sys.exit("clang-tidy misses a fault in a template of ours")
    with ThreadPoolExecutor(2) as pool:
        found = "".join(pool.map(lambda job: findings(plugin, *job), jobs))
    print(found, end="")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
