#!/usr/bin/env python3
"""Draws a roofline as SVG, from the JSON that gatefold's benchmarks write with --benchmark_out=FILE."""

import argparse
import json
import math
import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any
from xml.etree import ElementTree

COUNTERS = ("GOP", "GB", "peak_GOP", "peak_GB")
NAME = re.compile(r"(.*)/(\w+)/rows:(\d+)/threads:(\d+)(/depth:\d+)?", re.DOTALL)
NOT_XML = re.compile("[^\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#882255", "#999933", "#332288")
SHAPES = {
    "f32": "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "f16": "m-4-4h8l-4 9z",
    "bf16": "m-3.5-3.5h7v7h-7z",
    "q8": "m0-5l5 5l-5 5l-5-5z",
    "q6": "m-4-4v8l9-4z",
    "q4": "m-4.5 4h9l-4.5-9z",
}
OTHER_SHAPE = "m4-4v8l-9-4z"
LEFT, WIDTH, HEIGHT, ABOVE, BELOW = 70, 640, 400, 40, 55


class InputError(Exception):
    """The file cannot be drawn. The message says why."""


@dataclass(frozen=True)
class Point:
    name: str
    layer: str
    format: str
    rows: int
    threads: int
    level: str
    speed: float  # GOP/s
    traffic: float  # GB/s
    peak: float  # GOP/s
    read: float  # GB/s

    @property
    def intensity(self) -> float:
        return self.speed / self.traffic

    @property
    def limit(self) -> float:
        return min(self.peak, self.read * self.intensity)


def read_runs(path: Path) -> list[dict[str, Any]]:
    data = path.read_bytes()
    if not data.strip():
        raise InputError("it is empty; did any benchmark run?")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not whole JSON ({error}); write it with --benchmark_out=FILE") from error
    runs = document.get("benchmarks") if isinstance(document, dict) else None
    if not isinstance(runs, list):
        raise InputError('it has no list "benchmarks", so Google Benchmark did not write it')
    for number, run in enumerate(runs, 1):
        if not isinstance(run, dict) or not isinstance(run.get("name"), str):
            raise InputError(f"benchmark {number} has no name")
    return runs


def counter(name: str, runs: list[dict[str, Any]], key: str) -> float:
    values: list[Any] = [run.get(key) for run in runs]
    for value in values:
        if type(value) not in (int, float) or not (1e-30 < value < 1e30 or (value == 0 and key in ("GOP", "GB"))):
            raise InputError(f"{name!r} has {json.dumps(value)} for {key}, where a positive number belongs")
    return float(median(values))


def points_of(runs: list[dict[str, Any]], wanted: re.Pattern[str]) -> tuple[list[Point], dict[str, list[str]]]:
    """The median of each benchmark's repetitions, and the names of those that are left out, by the reason."""
    repetitions: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for run in runs:
        name = re.sub(r"/real_time$", "", str(run.get("run_name", run["name"])))
        if run.get("aggregate_name", "median") == "median" and wanted.search(name):
            repetitions[name].append(run)
    points = []
    left_out: dict[str, list[str]] = defaultdict(list)
    for name, own in repetitions.items():
        if any(run.get("error_occurred") for run in own):
            left_out["failed"].append(name)
        elif not any(key in own[0] for key in ("peak_GOP", "peak_GB")):
            left_out["without gatefold's counters"].append(name)
        else:
            speed, traffic, peak, read = (counter(name, own, key) for key in COUNTERS)
            if speed == 0 or traffic == 0:
                left_out["without operations or bytes"].append(name)
                continue
            parts = NAME.fullmatch(name)
            layer, weights, rows, threads, depth = parts.groups("") if parts else (name, "f32", "1", "1", "")
            level = (str(own[0].get("label") or "").split() or ["reads"])[-1]
            points.append(
                Point(name, layer + depth, weights, int(rows), int(threads), level, speed, traffic, peak, read)
            )
    return points, left_out


def add(parent: ElementTree.Element, tag: str, text: str = "", **attributes: object) -> ElementTree.Element:
    named = {key.replace("_", "-"): f"{v:.1f}" if isinstance(v, float) else str(v) for key, v in attributes.items()}
    element = ElementTree.SubElement(parent, tag, named)
    element.text = NOT_XML.sub("\N{REPLACEMENT CHARACTER}", text)
    return element


class Axis:
    """A logarithmic one that runs from the pixel `start` to `end`, with some room around the values."""

    def __init__(self, values: Iterable[float], start: int, end: int) -> None:
        logarithms = [math.log10(value) for value in values]
        self.low, self.high = min(logarithms) - 0.3, max(logarithms) + 0.2
        self.start, self.end = start, end

    def __call__(self, value: float) -> float:
        return self.start + (math.log10(value) - self.low) / (self.high - self.low) * (self.end - self.start)

    def ticks(self) -> list[float]:
        steps = (1, 2, 5) if self.high - self.low < 4 else (1,)
        values = [step * 10.0**power for power in range(math.floor(self.low), math.ceil(self.high)) for step in steps]
        return [value for value in values if self.low <= math.log10(value) <= self.high]


def highest(pairs: Iterable[tuple[str, float]]) -> dict[str, float]:
    """The highest value under each name. Names with values within a tenth are joined, or their labels would meet."""
    best = dict(sorted(pairs, key=lambda pair: pair[1]))
    groups: list[tuple[list[str], float]] = []
    for name, value in sorted(best.items(), key=lambda pair: -pair[1]):
        if not groups or value < 0.9 * groups[-1][1]:
            groups.append(([], value))
        groups[-1][0].append(name)
    return {", ".join(sorted(names)): value for names, value in groups}


def draw_roofs(panel: ElementTree.Element, points: list[Point], x: Axis, y: Axis) -> None:
    peaks = highest((point.format, point.peak) for point in points)
    reads = highest((point.level, point.read) for point in points)
    for name, peak in peaks.items():
        corner = max(x(peak / max(reads.values())), LEFT)
        add(panel, "path", d=f"M{corner:.1f} {y(peak):.1f}H{LEFT + WIDTH}", stroke="#555")
        add(panel, "text", f"{name}: {peak:,.0f} GOP/s", x=LEFT + WIDTH - 4, y=y(peak) - 4, text_anchor="end")
    for index, (name, read) in enumerate(reads.items()):
        first, last = max(10**x.low, 10**y.low / read), min(10**x.high, max(peaks.values()) / read)
        x1, y1, x2, y2 = x(first), y(first * read), x(last), y(last * read)
        add(panel, "path", d=f"M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}", stroke="#555")
        place = f"translate({x1:.1f} {y1:.1f}) rotate({math.degrees(math.atan2(y2 - y1, x2 - x1)):.1f})"
        add(panel, "text", f"{name}: {read:,.0f} GB/s", x=12 + 110 * (index % 2), y=-4, transform=place)


def draw_panel(panel: ElementTree.Element, points: list[Point], colours: dict[str, str]) -> None:
    corners = [point.peak / point.read for point in points]
    x = Axis([*(point.intensity for point in points), min(corners) / 8, max(corners) * 4], LEFT, LEFT + WIDTH)
    y = Axis([value for p in points for value in (p.speed, p.limit / 2, p.peak)], ABOVE + HEIGHT, ABOVE)
    threads = points[0].threads
    add(panel, "text", f"{threads} thread{'s' * (threads != 1)}", x=LEFT, y=ABOVE - 10, font_weight="bold")
    for tick in x.ticks():
        add(panel, "path", d=f"M{x(tick):.1f} {ABOVE}v{HEIGHT}", stroke="#eee")
        add(panel, "text", f"{tick:g}", x=x(tick), y=ABOVE + HEIGHT + 16, text_anchor="middle")
    for tick in y.ticks():
        add(panel, "path", d=f"M{LEFT} {y(tick):.1f}h{WIDTH}", stroke="#eee")
        add(panel, "text", f"{tick:g}", x=LEFT - 6, y=y(tick) + 4, text_anchor="end")
    add(panel, "rect", x=LEFT, y=ABOVE, width=WIDTH, height=HEIGHT, fill="none", stroke="#999")
    add(panel, "text", "Operations per byte", x=LEFT + WIDTH / 2, y=ABOVE + HEIGHT + 36, text_anchor="middle")
    add(panel, "text", "GOP/s", transform=f"translate(20 {ABOVE + HEIGHT / 2}) rotate(-90)", text_anchor="middle")
    draw_roofs(panel, points, x, y)

    series: dict[tuple[str, str], list[Point]] = defaultdict(list)
    for point in sorted(points, key=lambda point: point.rows):
        series[point.layer, point.format].append(point)
    for (layer, weights), own in series.items():
        colour = colours[layer]
        places = [f"{x(point.intensity):.1f} {y(point.speed):.1f}" for point in own]
        add(panel, "path", d="M" + "L".join(places), fill="none", stroke=colour, opacity="0.35")
        for point, place in zip(own, places, strict=True):
            add(panel, "path", d=f"M{place}V{y(point.limit):.1f}m-3 0h6", stroke=colour, stroke_dasharray="1 2")
            mark = add(panel, "path", d=f"M{place}{SHAPES.get(weights, OTHER_SHAPE)}", fill=colour)
            rates = f"{point.speed:.1f} GOP/s, {point.traffic:.1f} GB/s"
            add(mark, "title", f"{point.name}: {rates}, {point.speed / point.limit:.0%} of its limit")


def draw(points: list[Point]) -> bytes:
    """A panel for each number of threads, and one legend."""
    layers = list(dict.fromkeys(point.layer for point in points))
    further = [f"hsl({index * 137 % 360}, 55%, 55%)" for index in range(len(layers))]
    colours = {layer: (*COLOURS, *further)[index] for index, layer in enumerate(layers)}
    legend = [(layer, colour, "m-6-2h12v4h-12z") for layer, colour in colours.items()]
    legend += [(name, "#777", SHAPES.get(name, OTHER_SHAPE)) for name in dict.fromkeys(p.format for p in points)]
    counts = sorted({point.threads for point in points})
    step = ABOVE + HEIGHT + BELOW
    width = LEFT + WIDTH + 50 + sum(8 if letter < "\u1100" else 13 for letter in max(layers, key=len).ljust(8))
    height = max(step * len(counts), ABOVE + 18 * len(legend) + 10)
    size = {"width": str(width), "height": str(height), "viewBox": f"0 0 {width} {height}"}
    svg = ElementTree.Element("svg", {"xmlns": "http://www.w3.org/2000/svg", **size, "font-family": "sans-serif"})
    svg.set("font-size", "12")
    add(svg, "rect", width=width, height=height, fill="white")
    for index, threads in enumerate(counts):
        panel = add(svg, "g", transform=f"translate(0 {index * step})")
        draw_panel(panel, [point for point in points if point.threads == threads], colours)
    for index, (name, colour, shape) in enumerate(legend):
        add(svg, "path", d=f"M{LEFT + WIDTH + 22} {ABOVE + 6 + 18 * index}{shape}", fill=colour)
        add(svg, "text", name, x=LEFT + WIDTH + 34, y=ABOVE + 10 + 18 * index)
    return bytes(ElementTree.tostring(svg, encoding="utf-8")) + b"\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON file")
    parser.add_argument("chart", type=Path, help="the SVG file to write")
    parser.add_argument("--filter", default="", help="a regular expression that a benchmark's name must contain")
    args = parser.parse_args()
    try:
        wanted = re.compile(args.filter)
    except re.error as error:
        parser.error(f"--filter is no regular expression: {error}")
    if args.chart.suffix.lower() == ".json" or args.chart.resolve() == args.results.resolve():
        parser.error(f"the chart is SVG, and would overwrite {args.chart}")
    try:
        points, left_out = points_of(read_runs(args.results), wanted)
        for reason, names in left_out.items():
            print(f"{len(names)} left out ({reason}), such as {names[0]!r}", file=sys.stderr)
        if not points:
            raise InputError("it has no benchmark to draw" + (" that matches --filter" if args.filter else ""))
        args.chart.write_bytes(draw(points))
    except InputError as error:
        sys.exit(f"{args.results}: {error}")
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}")


if __name__ == "__main__":
    main()
