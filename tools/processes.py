"""What Linux counts of a process."""

import re
from pathlib import Path


def counter(pid: int, file: str, name: str) -> int:
    """The number on the line `name` of one of its files under /proc."""
    text = Path(f"/proc/{pid}/{file}").read_text()
    return int(re.findall(rf"^{name}:\s*(\d+)", text, re.MULTILINE)[0])


def tree_counter(pid: int, file: str, name: str) -> int:
    """The same, with all that it has started."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = (int(child) for it in lists for child in it.read_text().split())
    return counter(pid, file, name) + sum(tree_counter(child, file, name) for child in children)
