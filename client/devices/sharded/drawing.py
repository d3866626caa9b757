"""Draws a sharded tensor's shards in HTML, for notebooks."""

import html

from ringleader.client.devices.sharded.value import ShardedValue
from ringleader.client.dispatch.values import Value

# Translucent, so that they suit light and dark themes alike.
_COLOURS = ("#4e79a755", "#f28e2b55", "#59a14f55", "#b07aa155")
_BAR_PIXELS = 200


def drawing(x: ShardedValue, text: str) -> str:
    """Return the tensor's `text`, and a table with a row and a bar for each shard."""
    lengths = [0 if x.axis is None else part.spec.shape[x.axis] for part in x.parts]
    rows, start = [], 0
    for index, (part, length) in enumerate(zip(x.parts, lengths, strict=True)):
        if x.axis is None:
            place, left, width = "all", 0.0, 1.0
        elif None in lengths:
            place, left, width = "?", 0.0, 0.0
        else:
            total = max(sum(lengths), 1)
            place = f"[{':, ' * x.axis}{start}:{start + length}]"
            left, width, start = start / total, length / total, start + length
        cells = (index, part.device, place, part.spec.shape, _size(part))
        rows.append(
            f"<tr>{''.join(f'<td>{html.escape(str(cell))}</td>' for cell in cells)}"
            f"<td>{_bar(left, width, _COLOURS[index % len(_COLOURS)])}</td></tr>"
        )
    headings = "".join(f"<th>{x}</th>" for x in ("shard", "device", "holds", "shape", "bytes", ""))
    return f"<pre>{html.escape(text)}</pre><table><tr>{headings}</tr>{''.join(rows)}</table>"


def _size(part: Value) -> str:
    state = part._state() if part.array is None else ""
    return f"{part.spec.nbytes:,}{state}" if part.spec.known else f"?{state}"


def _bar(left: float, width: float, colour: str) -> str:
    """Show which stretch of the split axis a shard holds."""
    return (
        f'<div style="width:{_BAR_PIXELS}px;border:1px solid #8888"><div style="height:1.2em;'
        f'margin-left:{left:.1%};width:{width:.1%};background:{colour}"></div></div>'
    )
