"""Format text for a terminal: tables, and users' text made safe to print."""

import re
from collections.abc import Sequence


def printable(text: str) -> str:
    """Escape control characters, so that labels and file names cannot control the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda m: ascii(m[0])[1:-1], text)


def table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int) -> str:
    """Return a table that is never wrapped or cut, whatever the terminal's width.

    The first `text_columns` are aligned to the left, and the numbers after them to the right.
    """
    from rich.cells import cell_len

    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def pad(index: int, cell: str) -> str:
        space = " " * (widths[index] - cell_len(cell))
        return cell + space if index < text_columns else space + cell

    return "\n".join("  ".join(map(pad, range(len(line)), line)).rstrip() for line in lines)
