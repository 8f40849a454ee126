"""Writes a comparison as Markdown tables and as a chart."""

from dataclasses import dataclass
from pathlib import Path
from statistics import median

from divergence import Quality
from engines import Work
from matplotlib import rc_context
from matplotlib.figure import Figure


@dataclass
class Speed:
    """`ours` and `best` have a value for each round. `trials` has each peer's best single run."""

    file: str
    work: Work
    ours: list[float]
    best: list[float]
    best_name: str
    trials: dict[str, float]
    limit: float | None

    @property
    def ratios(self) -> list[float]:
        return [a / b for a, b in zip(self.ours, self.best, strict=True)]


def table(*rows: tuple[str, ...]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |\n" for row in rows]
    return "".join([lines[0], "|---" * len(rows[0]) + "|\n", *lines[1:], "\n"])


def speed_table(speeds: list[Speed]) -> str:
    def row(speed: Speed) -> tuple[str, ...]:
        ratio = f"{median(speed.ratios):.2f} ({min(speed.ratios):.2f} to {max(speed.ratios):.2f})"
        share = "" if speed.limit is None else f"{median(speed.ours) / speed.limit:.0%}"
        peers = {name: f"{value:.0f}" for name, value in speed.trials.items()}
        peers[speed.best_name] = f"**{median(speed.best):.0f}**"
        return (speed.file, str(speed.work), f"{median(speed.ours):.0f}", *peers.values(), ratio, share)

    return table(("File", "Work", "gatefold", *speeds[0].trials, "Ratio", "Of the limit"), *map(row, speeds))


def memory_table(peaks: dict[str, dict[str, float]]) -> str:
    rows = [(file, *(f"{value:.0f}" for value in peak.values())) for file, peak in peaks.items()]
    return table(("Peak memory, MB", *next(iter(peaks.values()))), *rows)


def quality_table(qualities: list[Quality]) -> str:
    rows = [(each.name, f"{each.megabytes:.0f}", f"{each.mean:.4f} ± {each.error:.4f}") for each in qualities]
    return table(("Weights", "MB", "KL divergence from f32"), *rows)


def draw(speeds: list[Speed], title: str, path: Path) -> None:
    """A panel for each kind of work, with a group of bars for each file."""
    works = list(dict.fromkeys(speed.work for speed in speeds))
    colours = {"gatefold": "#0b6fb8", "ik_llama.cpp": "#e08a1e", "llama.cpp": "#9aa0a6"}
    with rc_context({"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "gatefold", "font.size": 9}):
        figure = Figure(figsize=(2.1 * len(works) + 1, 1.3 + 0.7 * len(speeds) / len(works)), layout="constrained")
        for axes, work in zip(figure.subplots(1, len(works), sharey=True, squeeze=False)[0], works, strict=True):
            rows = [speed for speed in speeds if speed.work == work]
            for place, speed in enumerate(rows):
                values = {**speed.trials, speed.best_name: median(speed.best), "gatefold": median(speed.ours)}
                for slot, (name, colour) in enumerate(colours.items()):
                    bar = axes.barh(place + 0.27 * (slot - 1), values[name], 0.25, color=colour, label=name)
                    gain = f" ({median(speed.ratios):.2f}\N{MULTIPLICATION SIGN})" if name == "gatefold" else ""
                    axes.bar_label(bar, [f"{values[name]:.0f}{gain}"], padding=2, fontsize=8)
            axes.set(title=str(work), xticks=[], ylim=(len(rows) - 0.5, -0.5), xlim=(0, 1.65 * axes.get_xlim()[1]))
            axes.set_yticks(range(len(rows)), [speed.file for speed in rows])
            axes.spines[["top", "right", "bottom"]].set_visible(False)
        figure.suptitle(title)
        figure.legend(axes.containers[: len(colours)], colours, loc="outside lower center", ncols=3, frameon=False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
