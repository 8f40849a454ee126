"""Runs clang-tidy on all C++, with compiler warnings as errors.

clang-tidy spends nearly all its time in the headers that the sources share. So it reads the tests as one translation
unit and the other programs as a second, each source in a namespace of its own. The compiled library is a third, and the
kernels go through once for each file of primitives.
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
            if name in ('"model_type.hpp"', "<windows.h>"):  # only some builds include these
                continue
            beside = source.parent / name[1:-1]
            headers.append(f'#include "{beside}"' if beside.is_file() else f"#include {name}")
        body = f'#include "{source}"'
        alone = re.search(r"^(TEST_CASE|int main|using namespace)", text, re.MULTILINE)
        bodies.append(f"namespace source_{number} {{\n{body}\n}}" if alone else body)
    return "\n".join([*dict.fromkeys(headers), *bodies, ""])


def tidy(source: Path, flags: list[str]) -> bool:
    command = ["clang-tidy-19", "-quiet", f"--config-file={ROOT / '.clang-tidy'}", str(source), "--", *flags, *STRICT]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    print(f"{source.name}: {'clean' if result.returncode == 0 else result.stdout + result.stderr}", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build folder in which everything has been built")
    build: Path = parser.parse_args().build.resolve()
    entries = json.loads((build / "compile_commands.json").read_text(encoding="utf-8"))
    flags = {Path(entry["file"]): flags_of(entry["command"]) for entry in entries}

    listed = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard", "*.cpp"], cwd=ROOT, text=True)
    sources = [ROOT / name for name in listed.splitlines()]
    tests = [source for source in sources if source.is_relative_to(ROOT / "tests") and source.name != "main.cpp"]
    library = [ROOT / "cmake/sources" / f"{name}.cpp" for name in ("core", "io", "text")]
    programs = [source for source in sources if source not in (*tests, *library, *SINGLES)]
    flags[ROOT / "tests/consumer/main.cpp"] = ["-DWITH_TEXT"]
    for source in tests:  # most are built as parts of larger units
        flags.setdefault(source, flags[ROOT / "tests/fuzz/targets.cpp"])

    jobs: list[tuple[Path, list[str]]] = []
    for name, members in (("all_tests.cpp", tests), ("all_programs.cpp", programs), ("library.cpp", library)):
        text = "\n".join(f'#include "{source}"' for source in members) if members is library else unit_of(members)
        (build / name).write_text(text, encoding="utf-8")
        jobs.append((build / name, list(dict.fromkeys(flag for source in members for flag in flags[source]))))
    paths = build / "gatefold_compiled_paths"
    jobs += [(source, flags[source]) for source in (*SINGLES, *(paths / f"{name}.cpp" for name in KERNELS))]
    jobs.append((paths / "sse2.cpp", [flag for flag in flags[paths / "sse2.cpp"] if flag[:2] != "-m"] + list(ARM)))
    with ThreadPoolExecutor(2) as pool:
        return 0 if all(list(pool.map(lambda job: tidy(*job), jobs))) else 1


if __name__ == "__main__":
    sys.exit(main())
