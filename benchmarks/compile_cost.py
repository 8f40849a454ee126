"""Measures what including gatefold costs: compile time, the compiler's memory, and code size. It prints Markdown."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

INCLUDE = Path(__file__).resolve().parent.parent / "include"
COMPILED = tuple(f"-DGATEFOLD_COMPILED_{part}" for part in ("KERNELS", "CORE", "IO", "TEXT"))

ONE_LAYER = """
#include <gatefold/gatefold.hpp>
namespace gf = gatefold;
float first_result() {
  gf::MoE<gf::TopKRouter<64, 8, 2>, gf::SwiGLU<64, 128>> moe;
  gf::seed(moe, 1);
  return gf::run(moe, gf::Tensor<float, gf::dynamic, 64>(1))(0, 0);
}
"""

DECODER = """
#include <gatefold/text.hpp>
namespace gf = gatefold;
using Attn = gf::Attention<1024, gf::Heads{.query = 16, .kv = 8, .width = 64}>;
using Layer = gf::PreNormBlock<gf::RMSNorm<1024>, Attn, gf::MoE<gf::TopKRouter<1024, 32, 8>, gf::SwiGLU<1024, 512>>>;
template <std::size_t Layers>
using Granite = gf::Decoder<gf::Embedding<49155, 1024>, gf::Repeat<Layers, Layer>, gf::RMSNorm<1024>>;
template <class Model>
std::string answer(const char* folder) {
  const auto model = gf::load<Model>(folder, {.weights = gf::Format::q8});
  gf::Session session{model};
  return gf::generate(session, gf::Tokenizer(folder), "The capital of France is").text;
}
"""


def decoder(*types: str) -> str:
    return DECODER + "".join(f"template std::string answer<{name}>(const char*);\n" for name in types)


CASES = {
    "xtensor and xsimd, only included": ("#include <xtensor/containers/xarray.hpp>\n#include <xsimd/xsimd.hpp>", ()),
    "One MoE layer": (ONE_LAYER, ()),
    "Granite, with loading and text": (decoder("Granite<24>"), ()),
    "The same with 2 layers": (decoder("Granite<2>"), ()),
    "The same with 80 layers": (decoder("Granite<80>"), ()),
    "Granite and SmolLM2": (decoder("Granite<24>", "gf::SmolLM2_135M"), ()),
    "One MoE layer, with `gatefold_add_library`": (ONE_LAYER, COMPILED),
    "Granite, with `gatefold_add_library`": (decoder("Granite<24>"), COMPILED),
}


def measure(command: list[str], source: str) -> tuple[float, float, float]:
    """CPU seconds, peak MB, and kB of code."""
    with tempfile.TemporaryDirectory() as folder:
        file, result = Path(folder, "case.cpp"), Path(folder, "case.o")
        file.write_text(source, encoding="utf-8")
        with subprocess.Popen([*command, "-c", str(file), "-o", str(result)]) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit("the compiler failed")
        code = int(subprocess.check_output(["size", result], text=True).splitlines()[1].split()[0])
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, code / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path, help="where the dependencies are installed")
    parser.add_argument("--compiler", default="g++")
    parser.add_argument("--rounds", type=int, default=3, help="the fastest counts")
    args = parser.parse_args()
    command = [args.compiler, "-std=c++20", "-O2", f"-I{INCLUDE}", "-isystem", str(args.prefix / "include")]
    print("| A file with | Seconds | Compiler's MB | kB of code |\n|---|---|---|---|")
    for name, (source, flags) in CASES.items():
        rounds = [measure([*command, *(flags or ["-march=native"])], source) for _ in range(args.rounds)]
        print("| {} | {:.1f} | {:.0f} | {:.0f} |".format(name, *min(rounds)), flush=True)


if __name__ == "__main__":
    main()
