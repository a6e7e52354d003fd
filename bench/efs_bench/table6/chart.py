"""A bar chart of each stage's busy time and the total wall time."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from efs_bench.table6 import LENGTHS, STAGES
from efs_bench.table6.report import PAPER_NAME, caveats, shown

_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#333333"]


def draw(report: dict[str, Any], path: Path) -> None:
    """Save a report's timing table as a PNG bar chart.

    Args:
        report: The measurements, with the result of `tabulate` under the key `table`.
        path: The file to create. It must not exist.
    """
    # Leave out the paper's bars if the videos are scaled, because the times would not be comparable.
    table = {
        name: rows for name, rows in report["table"].items() if name != PAPER_NAME or report["scale"] == 1
    }
    lengths = [length for length in LENGTHS if length in table["baseline"]["total"]]
    figure = Figure((3 + 3.5 * len(lengths), 1.8 + 0.9 * len(table)), layout="constrained")
    panels = figure.subplots(1, len(lengths), sharey=True, squeeze=False)[0]
    for panel, length in zip(panels, lengths, strict=True):
        for n, (key, title) in enumerate([*STAGES.items(), ("total", "Total, wall")]):
            seconds = [rows[key][length] for rows in table.values()]
            places = [row + 0.16 * (n - 2) for row in range(len(table))]
            bars = panel.barh(places, seconds, 0.16, color=_COLOURS[n], label=title)
            panel.bar_label(bars, [shown(value) for value in seconds], padding=2, fontsize=8)
        panel.set(title=length.title(), xlabel="seconds to the first answer")
        panel.margins(x=0.15)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(table)), list(table))
    panels[0].invert_yaxis()
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, fontsize=8, frameon=False
    )
    machine = report["machine"]
    hardware = machine["gpu"] or f"{machine['cores']} cores of {machine['cpu']}"
    figure.suptitle("\n".join([hardware, report["models"], *caveats(report)]), fontsize=9, parse_math=False)
    with path.open("xb") as file:
        figure.savefig(file, format="png", dpi=120)
