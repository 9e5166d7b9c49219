"""The order in which people expect names that hold numbers."""

import re


def natural(name: str) -> tuple[list[tuple[int, str]], str]:
    """A sort key.

    >>> sorted(["10.0", "v2", "1.0", "2.0"], key=natural)
    ['1.0', '2.0', '10.0', 'v2']
    """
    # Text and numbers alternate. Numbers compare by length first, as `int` refuses very long numbers.
    parts = re.split(r"0*([0-9]+)", name.casefold())
    return [(len(part) if place % 2 else 0, part) for place, part in enumerate(parts)], name
