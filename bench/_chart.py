"""SVG charts: a race's results as bars, with each time as a share of the peer's; and curves."""

from pathlib import Path
from typing import NamedTuple

LEFT, SPAN, PITCH, TOP = 190, 420, 24, 44


class Row(NamedTuple):
    name: str
    ours: float
    peer: float
    floor: float


def bar(y: int, share: float, colour: str) -> str:
    return f'<rect x="{LEFT}" y="{y}" width="{SPAN * share:.0f}" height="16" fill="{colour}"/>'


def text(x: float, y: int, words: str, anchor: str = "start", colour: str = "#222") -> str:
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def opening(width: int, height: int) -> list[str]:
    return [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}">',
        "<style>text { font: 13px sans-serif }</style>",
        '<rect width="100%" height="100%" fill="white"/>',
    ]


def write_curves(axis: str, places: list[int], curves: dict[str, list[float]], path: Path) -> None:
    """Side by side, each from zero, over places that are evenly spaced."""
    width, floor, rise = 340, 190, 130
    lines = opening(width * len(curves), floor + 48)
    for index, (name, values) in enumerate(curves.items()):
        left, step = width * index + 30, (width - 60) / max(len(places) - 1, 1)
        points = [(left + step * i, round(floor - rise * value / max(values))) for i, value in enumerate(values)]
        lines += [text(left, 24, name), text(left + width / 2 - 30, floor + 38, axis, "middle")]
        lines += [f'<path d="M{left} {floor}h{width - 60}" stroke="#c8c8c8"/>']
        lines += [
            f'<path d="M{"L".join(f"{x:.0f} {y}" for x, y in points)}" fill="none" stroke="#3b82c4" stroke-width="2"/>'
        ]
        for (x, y), place, value in zip(points, places, values, strict=True):
            lines += [text(x, y - 10, f"{value:.0f}", "middle"), text(x, floor + 18, str(place), "middle")]
    path.write_text("\n".join([*lines, "</svg>\n"]))


def write_chart(rows: list[Row], path: Path) -> None:
    layers = {"Compiled PyTorch": "#c8c8c8", "Ferrule": "#3b82c4", "Floor": "#16324f"}
    width, height = LEFT + SPAN + 170, TOP + PITCH * len(rows) + 8
    lines = opening(width, height)
    for index, (name, colour) in enumerate(reversed(layers.items())):
        lines += [text(LEFT + 100 * index, 24, "&#9632;", colour=colour), text(LEFT + 100 * index + 16, 24, name)]
    for index, row in enumerate(rows):
        y = TOP + PITCH * index
        times = (row.peer, row.ours, row.floor)
        lines += [bar(y, time / row.peer, colour) for time, colour in zip(times, layers.values(), strict=True)]
        lines += [text(LEFT - 8, y + 13, row.name, "end")]
        lines += [text(LEFT + SPAN + 8, y + 13, f"{row.ours:.3f} of {row.peer:.3f} ms")]
    path.write_text("\n".join([*lines, "</svg>\n"]))
