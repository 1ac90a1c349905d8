"""Figures as Markdown tables and a chart."""

import math
import os
import re
from functools import partial
from pathlib import Path

from rows import FAR, GO, ROWS, TARGETED

PAGE = Path(__file__).resolve().parent.parent / "docs/performance.md"
FIGURES = Path(__file__).resolve().with_name("figures.json")
BEGIN, END = "<!-- benchmark/run: begin -->", "<!-- benchmark/run: end -->"


def number(value):
    """To three digits."""
    decimals = 2 - math.floor(math.log10(value)) if isinstance(value, float) and value > 0 else 0
    return f"{round(value, decimals):,.{max(decimals, 0)}f}"


def agree(values):
    """Whether they are within a tenth of each other."""
    return max(values) <= 1.1 * min(values)


def cell(row, figure):
    if not figure:
        return ""
    value = number(figure["value"]) + (row.unit if row.unit == "/s" else f" {row.unit}")
    if len(runs := figure.get("runs", [])) > 1:
        if row.group == "failover":
            return f"{value} (worst {number(max(runs))} ms)"
        value += f" ±{(max(runs) - min(runs)) / 2 / figure['value']:.0%}"
    return f"{value} ({number(figure['p99'])} ms)" if "p99" in figure else value


def advantage(row, figures, ours, theirs):
    """How many times better one column is than another, if both have a figure."""
    if ours not in figures or theirs not in figures:
        return None
    ratio = figures[ours]["value"] / figures[theirs]["value"]
    return ratio if row.unit == "/s" else 1 / ratio


def verdict(row, figures, ours, theirs, target):
    """The ratio, the target, and whether it is met."""
    ratio = advantage(row, figures, ours, theirs)
    if ratio is None:
        return ["", "", ""]
    with_p99 = row.lower_p99 and theirs == "zookeeper"
    met = ratio >= target and not (with_p99 and figures[ours]["p99"] >= figures[theirs]["p99"])
    if row.group == "failover" and theirs == "zookeeper":
        met = figures[theirs]["value"] / max(figures[ours]["runs"]) >= target
    return [f"{number(ratio)}x", f"{target:g}x" + (", lower p99" if with_p99 else ""), "met" if met else "**missed**"]


def table(title, rows, figures, theirs, ours, target=None, extra=(), *, with_targets):
    """Each column is a pair of its name in `figures` and its heading."""
    lines, verdicts = [], ["Ratio", "Target", "Result"] if with_targets else ["Ratio"]
    for row in rows:
        found = figures.get(row.name, {})
        judged = verdict(row, found, ours[0], theirs[0], target or row.target)[: len(verdicts)]
        cells = [cell(row, found.get(column)) for column, _ in [theirs, ours, *extra]]
        if any(cells[1:]) or (cells[0] and theirs[0] != "zabra"):
            lines.append([row.title + ("†" if row.once else ""), *cells[:2], *judged, *cells[2:]])
    heading = ["Work", theirs[1], ours[1], *verdicts, *(heading for _, heading in extra)]
    return f"### {title}\n\n{markdown(heading, lines)}\n" if lines else ""


def markdown(heading, lines):
    rule = ["---", *["--:"] * (len(heading) - 1)]
    return "".join(f"| {' | '.join(line)} |\n" for line in [heading, rule, *lines])


def tables(figures, with_targets=True):
    section = partial(table, with_targets=with_targets)
    zookeeper, zabra, stream = ("zookeeper", "ZooKeeper"), ("zabra", "zabra"), ("stream", "Rust client")
    unary, others = ("unary", "Unary gRPC"), [row for row in ROWS.values() if row not in TARGETED + FAR + GO]
    processor = re.search(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[1] or os.uname().machine
    return (
        section("Against ZooKeeper, over its protocol", TARGETED, figures, zookeeper, zabra)
        + section("The Rust client, with local reads", TARGETED + FAR, figures, ("zabra", "ZooKeeper's protocol"), stream, 0.8)
        + section("Unary gRPC against etcd, with linearizable reads", TARGETED, figures, ("etcd", "etcd"), unary, 3)
        + section("Other jobs", others, figures, zookeeper, zabra, extra=[stream, unary])
        + section("The Go module, against go-zookeeper/zk on the same zabra servers", GO, figures, ("go-zookeeper", "go-zookeeper/zk"), ("go", "Go module"), 0.8)
        + "Each figure is the median of its runs, or from one run where marked †, and ± is half of their range. The 99th percentile of latency is in\n"
        + f"brackets. The servers and the generator shared {len(os.sched_getaffinity(0))} cores ({processor}) and one disk.\n"
    )


def chart(figures):
    """Bars of zabra's advantage over ZooKeeper on a logarithmic axis."""
    bars = [(row, advantage(row, figures.get(row.name, {}), "zabra", "zookeeper")) for row in ROWS.values()]
    bars = [(row, ratio) for row, ratio in bars if ratio]
    height = 70 + 22 * len(bars)
    x = lambda ratio: round(390 + 200 * math.log10(min(max(ratio, 0.5), 100)), 1)
    parts = [
        f'<rect width="860" height="{height}" fill="white"/>',
        '<text x="12" y="22" font-weight="bold">How many times better zabra is than ZooKeeper.</text>',
    ]
    for tick in (1, 2, 5, 10, 20, 50, 100):
        parts.append(f'<path d="M{x(tick)} 36V{height - 28}" stroke="#ddd"/>')
        parts.append(f'<text x="{x(tick)}" y="{height - 12}" text-anchor="middle" fill="#666">{tick}x</text>')
    for index, (row, ratio) in enumerate(bars):
        y = 50 + 22 * index
        parts.append(f'<text x="320" y="{y + 4}" text-anchor="end">{row.title}</text>')
        parts.append(f'<path d="M{x(1)} {y}H{x(ratio)}" stroke="#2b7bba" stroke-width="14"/>')
        parts.append(f'<text x="{x(max(ratio, 1)) + 6:.1f}" y="{y + 4}">{number(ratio)}x</text>')
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 860 {height}" font-family="sans-serif" font-size="13">'
    return "\n".join([head, *parts, "</svg>\n"])


def write_page(page, figures):
    """Replaces what is between the markers, which are added at the end if they are missing."""
    picture = page.with_suffix(".svg")
    picture.write_text(chart(figures))
    before, _, rest = (page.read_text() if page.exists() else "# Performance\n\n").partition(BEGIN)
    section = f"![zabra's advantage over ZooKeeper]({picture.name})\n\n{tables(figures, with_targets=False)}"
    page.write_text(f"{before}{BEGIN}\n\n{section}\n{END}" + (rest.partition(END)[2] or "\n"))
