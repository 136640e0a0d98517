"""The manual's chart: how many times faster than the peer, by workload and place, as an SVG."""

import math
from html import escape

from .figures import TUNED, Calls, Figures, threshold
from .report import TIMES, by_place, rank, title

# The page's colour is unknown, so there is no background, and these read on white and on black.
INK, FASTER, SLOWER = "#767f8b", "#2f81f7", "#db6d28"
LABELS, PANEL, VALUE, ROW, TOP = 220, 168, 50, 24, 62


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def rule(x: float, top: float, bottom: float, style: str) -> str:
    return f'<path d="M{x:.1f} {top}V{bottom}" stroke="{INK}" {style}/>'


def draw(figures: Figures) -> str:
    places = by_place([row for row in figures.calls if not row.workload.endswith(TUNED)])
    rows = [row for place in places.values() for row in place.values()]
    if not rows:
        raise SystemExit("these figures have no calls to draw")
    names = sorted({row.workload for row in rows}, key=rank)
    low = min(0.0, *(math.log2(row.ratio) for row in rows))
    high = max(1.0, *(math.log2(max(row.ratio, row.goal or 1)) for row in rows))
    octave = (PANEL - VALUE) / (high - low)
    bottom = TOP + ROW * len(names)

    def bar(row: Calls, one: float) -> list[str]:
        y, end = TOP + ROW * names.index(row.workload), one + octave * math.log2(row.ratio)
        goal = one + octave * math.log2(row.goal or 1)
        colour = FASTER if row.ratio >= threshold(1) else SLOWER
        size = f'width="{max(abs(end - one), 1.5):.1f}" height="14"'
        return [
            f'<rect x="{min(one, end):.1f}" y="{y + 5}" {size} fill="{colour}"/>',
            rule(goal, y + 2, y + 22, 'stroke-width="2"') if goal > one else "",
            text(max(one, end, goal) + 5, y + 16.5, f"{row.ratio:.{1 + (row.ratio < 10)}f}{TIMES}"),
        ]

    heading = "How many times faster a call is than with IREE's runtime at its best flags"
    parts = [
        f"<title>{escape(heading)}</title>",
        text(0, 18, heading, 'font-size="15" font-weight="600"'),
    ]
    for index, name in enumerate(names):
        parts.append(text(LABELS - 12, TOP + ROW * index + 16.5, title(name), 'text-anchor="end"'))
    for index, (place, found) in enumerate(places.items()):
        one = LABELS + PANEL * index - octave * low
        parts.append(text(one, TOP - 10, place, 'font-weight="600"'))
        for power in range(math.floor(high) + 1):
            x = one + octave * power
            parts.append(rule(x, TOP, bottom, f'opacity="{0.2 if power else 1}"'))
            parts.append(text(x, bottom + 15, str(2**power), 'text-anchor="middle" font-size="11"'))
        for row in found.values():
            parts += bar(row, one)
    note = "A logarithmic scale, on which 1 is the same speed. An upright mark is a goal above 1."
    parts.append(text(0, bottom + 40, note, 'font-size="12"'))
    width, height = max(LABELS + PANEL * len(places), 600), bottom + 48
    frame = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    font = f'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {frame} {font}>'
    return "\n".join([opening, *filter(None, parts), "</svg>\n"])
