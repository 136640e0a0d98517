"""Draws the SVG chart of docs/performance.md: the speed-up over IREE, by workload and device."""

import math
from html import escape

from .figures import TUNED, CallsRow, Figures
from .report import TIMES, by_config, title, workload_order

# The chart has no background, so these colours must be legible on white and on black pages.
INK, FASTER, SLOWER = "#767f8b", "#2f81f7", "#db6d28"
# In pixels. Each device has a panel, which reserves VALUE_WIDTH for the text after its bars.
LABEL_WIDTH, PANEL_WIDTH, VALUE_WIDTH = 220, 168, 50
ROW_HEIGHT, TOP = 24, 62


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def draw(figures: Figures) -> str:
    groups = by_config([row for row in figures.calls if not row.workload.endswith(TUNED)])
    rows = [row for group in groups.values() for row in group.values()]
    if not rows:
        raise SystemExit("these figures have no calls to draw")
    names = sorted({row.workload for row in rows}, key=workload_order)
    low = min(0.0, *(math.log2(row.speedup) for row in rows))
    high = max(1.0, *(math.log2(row.speedup) for row in rows))
    pixels_per_doubling = (PANEL_WIDTH - VALUE_WIDTH) / (high - low)
    bottom = TOP + ROW_HEIGHT * len(names)

    def bar(row: CallsRow, origin: float) -> list[str]:
        """`origin` is the x coordinate of a speed-up of 1."""
        y = TOP + ROW_HEIGHT * names.index(row.workload)
        end = origin + pixels_per_doubling * math.log2(row.speedup)
        colour = FASTER if row.speedup >= 1 else SLOWER
        size = f'width="{max(abs(end - origin), 1.5):.1f}" height="14"'
        value = f"{row.speedup:.{1 + (row.speedup < 10)}f}{TIMES}"
        return [
            f'<rect x="{min(origin, end):.1f}" y="{y + 5}" {size} fill="{colour}"/>',
            text(max(origin, end) + 5, y + 16.5, value),
        ]

    heading = "How many times faster a call is than with IREE's runtime at its best flags"
    parts = [
        f"<title>{escape(heading)}</title>",
        text(0, 18, heading, 'font-size="15" font-weight="600"'),
    ]
    for index, name in enumerate(names):
        y = TOP + ROW_HEIGHT * index + 16.5
        parts.append(text(LABEL_WIDTH - 12, y, title(name), 'text-anchor="end"'))
    for index, (config, group) in enumerate(groups.items()):
        origin = LABEL_WIDTH + PANEL_WIDTH * index - pixels_per_doubling * low
        parts.append(text(origin, TOP - 10, config, 'font-weight="600"'))
        for power in range(math.floor(high) + 1):
            x = origin + pixels_per_doubling * power
            opacity = 0.2 if power else 1
            parts.append(f'<path d="M{x:.1f} {TOP}V{bottom}" stroke="{INK}" opacity="{opacity}"/>')
            parts.append(text(x, bottom + 15, str(2**power), 'text-anchor="middle" font-size="11"'))
        for row in group.values():
            parts += bar(row, origin)
    note = "The scale is logarithmic, and 1 is the same speed."
    parts.append(text(0, bottom + 40, note, 'font-size="12"'))
    width = max(LABEL_WIDTH + PANEL_WIDTH * len(groups), 600)
    height = bottom + 48
    frame = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    font = f'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {frame} {font}>'
    return "\n".join([opening, *parts, "</svg>\n"])
