"""Runs benchmarks/draw_roofline.py on results whose chart is known, and on files that it must refuse."""

import json
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

SCRIPT = Path(__file__).resolve().parent.parent / "benchmarks/draw_roofline.py"


def result(layer: str, rows: int = 1, threads: int = 1, **changes: object) -> dict:
    name = f"{layer}/f32/rows:{rows}/threads:{threads}/real_time"
    return {"name": name, "GOP": 5, "GB": 10, "peak_GOP": 100, "peak_GB": 20, "label": "avx2 L3", **changes}


def file_of(*results: dict) -> bytes:
    return json.dumps({"benchmarks": results}).encode()


class Roofline(unittest.TestCase):
    def run_script(self, data: bytes, *flags: str) -> tuple:
        with tempfile.TemporaryDirectory() as folder:
            results, chart = Path(folder, "results.json"), Path(folder, "chart.svg")
            results.write_bytes(data)
            done = subprocess.run([sys.executable, SCRIPT, results, chart, *flags], capture_output=True, text=True)
            self.assertEqual(done.returncode == 0, chart.exists())
            self.assertNotIn("Traceback", done.stderr)
            return ElementTree.parse(chart).getroot() if chart.exists() else None, done.stderr

    def texts(self, svg: ElementTree.Element, tag: str) -> list:
        return [element.text for element in svg.findall(f".//{{*}}{tag}")]

    def test_a_point_lies_where_the_axes_say_and_has_its_share(self) -> None:
        svg, _ = self.run_script(file_of(result("A"), result("A", 32, GOP=50, GB=2.5)))
        self.assertEqual(
            self.texts(svg, "title"),
            [
                "A/f32/rows:1/threads:1: 5.0 GOP/s, 10.0 GB/s, 50% of its limit",
                "A/f32/rows:32/threads:1: 50.0 GOP/s, 2.5 GB/s, 50% of its limit",
            ],
        )
        self.assertLessEqual({"L3: 20 GB/s", "f32: 100 GOP/s"}, set(self.texts(svg, "text")))
        ticks = {(text.text, text.get("text-anchor")): text for text in svg.findall(".//{*}text")}
        x, y = re.match(r"M([\d.]+) ([\d.]+)", svg.findall(".//{*}title/..")[1].get("d")).groups()
        self.assertEqual(x, ticks["20", "middle"].get("x"))
        self.assertAlmostEqual(float(y), float(ticks["50", "end"].get("y")) - 4, delta=0.11)  # both are rounded

    def test_names_stay_text(self) -> None:
        name = "Conv<16, 3> & </text><script>a/b</script> $x$ 層"
        svg, _ = self.run_script(file_of(result(name), result("bell\a\ud800")))
        self.assertLessEqual({name, "bell\ufffd\ufffd"}, set(self.texts(svg, "text")))
        self.assertEqual(self.texts(svg, "script"), [])

    def test_repetitions_give_their_median_and_threads_a_panel_each(self) -> None:
        spread = result("A", GOP=-1, aggregate_name="stddev")
        runs = [*(result("A", GOP=speed) for speed in (9, 1, 2)), spread, result("A", threads=2), result("B")]
        svg, _ = self.run_script(file_of(*runs).decode().encode("utf-16"), "--filter", "^A")
        self.assertEqual([title.split()[1] for title in self.texts(svg, "title")], ["2.0", "5.0"])
        self.assertLessEqual({"1 thread", "2 threads"}, set(self.texts(svg, "text")))

    def test_it_says_what_it_leaves_out(self) -> None:
        runs = result("A"), result("Broken", error_occurred=True), result("Lookup", GOP=0), {"name": "Foreign"}
        svg, messages = self.run_script(file_of(*runs))
        self.assertEqual(len(self.texts(svg, "title")), 1)
        self.assertRegex(messages, "(?s)Broken.*Lookup.*Foreign")

    def test_bad_files_are_refused_by_cause(self) -> None:
        for data, cause in (
            (b"\n", "is empty"),
            (file_of(result("A"))[:-3], "not whole JSON"),
            (b"\xff\x00\xfe", "not whole JSON"),
            (b"[]", 'no list "benchmarks"'),
            (b'{"benchmarks": [3]}', "benchmark 1 has no name"),
            (file_of(), "no benchmark to draw"),
            (file_of(result("A", GB="10")), 'has "10" for GB'),
            (file_of(result("A", GOP=float("nan"))), "has NaN for GOP"),
            (file_of(result("A", peak_GB=0)), "has 0 for peak_GB"),
        ):
            with self.subTest(cause):
                svg, message = self.run_script(data)
                self.assertIsNone(svg)
                self.assertIn(cause, message)


if __name__ == "__main__":
    unittest.main()
