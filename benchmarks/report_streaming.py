"""Makes Markdown tables of the lines that the benchmark `streaming` prints: medians over its rounds.

Each ratio is taken within a round. The bound is the slower of the resident model, and the disk's rate for the missed
bytes. Those are the bytes that a way read and used, or the fewer that reading on demand needed, so that no way gains
by missing more.

The bound assumes that reading and computing overlap fully. But misses come in bursts, which no other layer's compute
can hide, so even a perfect predictor stays below it.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import median
from typing import Any

Line = dict[str, Any]
COLUMNS = {
    "Tokens a second": "{:.1f}",
    "Of the bound": "{:.0%}",
    "Lowest": "{:.0%}",
    "Times LRU": "{:.2f}",
    "Of perfect": "{:.0%}",
    "Of resident": "{:.0%}",
    "Foreseen": "{:.1%}",
    "Hits": "{:.0%}",
    "MB read a token": "{:.1f}",
    "Wasted": "{:.0%}",
    "Stalled": "{:.0%}",
}


def groups(lines: Iterable[str]) -> list[dict[str, Line]]:
    """Each holds a resident run, and the ways that followed it."""
    found: list[dict[str, Line]] = []
    for line in map(json.loads, lines):
        if line["way"] == "resident":
            found.append({})
        found[-1][line["way"]] = line
    return found


def figures(group: dict[str, Line], way: str, phase: str) -> Iterator[tuple[str, float]]:
    run = group[way][phase]
    missed = min(
        group[name][phase]["read_bytes"] - group[name][phase]["wasted_bytes"]
        for name in {way, "forecast"} & group.keys()
    )
    bound = max(group["resident"][phase]["seconds"], missed / group["resident"]["disk_rate"])
    yield "Tokens a second", run["tokens"] / run["seconds"]
    yield "Of the bound", bound / run["seconds"]
    yield "Lowest", bound / run["seconds"]
    for column, other in (("Times LRU", "lru"), ("Of perfect", "perfect"), ("Of resident", "resident")):
        if other in group:
            yield column, group[other][phase]["seconds"] / run["seconds"]
    yield "Foreseen", run["foreseen"] / run["uses"]
    yield "Hits", run["hits"] / run["uses"]
    yield "MB read a token", run["read_bytes"] / run["tokens"] / 1e6
    yield "Wasted", max(run["wasted_bytes"], 0) / max(run["read_bytes"], 1)
    yield "Stalled", run["stalled_seconds"] / run["seconds"]


def print_table(found: list[dict[str, Line]], phase: str) -> None:
    rows: dict[tuple[int, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for group in found:
        for way in list(group)[1:]:
            for column, value in figures(group, way, phase):
                rows[group[way]["eighths"], way][column].append(value)
    resident = median(group["resident"][phase]["tokens"] / group["resident"][phase]["seconds"] for group in found)
    print(f"\n{phase}: {resident:.1f} tokens a second when resident\n")
    print("| Eighths | Way |", " | ".join(COLUMNS), "|\n" + "|---" * (len(COLUMNS) + 2) + "|")
    for (eighths, way), row in rows.items():
        cells = (
            form.format((min if column == "Lowest" else median)(row[column])) if row[column] else ""
            for column, form in COLUMNS.items()
        )
        print(f"| {eighths} | {way} |", " | ".join(cells), "|")


def main() -> None:
    found = groups(sys.stdin)
    rates = [group["resident"]["disk_rate"] / 1e9 for group in found]
    print(f"The disk reads {median(rates):.2f} GB/s ({min(rates):.2f} to {max(rates):.2f}).")
    for phase in ("decode", "prefill"):
        print_table(found, phase)


if __name__ == "__main__":
    main()
