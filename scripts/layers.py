"""Checks that each folder includes only what the table below allows.

layers.py [ROOT]
"""

from __future__ import annotations

import posixpath
import re
import sys
from collections.abc import Iterator
from pathlib import Path

CORE = "shim/*"  # the files directly in shim/, so that a new folder there needs a row
PORTABLE = ["policy/", "os/os.h"]
LINUX = ["policy/", "shim/os/"]

# A part, and what it may include besides itself. A file belongs to the first part that holds it.
MAY_INCLUDE = {
    "policy/": [],
    "shim/os/": ["policy/"],
    "state/": PORTABLE,
    "cli/": [*PORTABLE, "state/"],
    CORE: [*PORTABLE, "shim/control/", "shim/sharing/"],
    "shim/control/": [*PORTABLE, CORE, "state/", "shim/sharing/"],
    "shim/sharing/": [*PORTABLE, CORE, "state/", "shim/control/"],
    "shim/cuda/": [*LINUX, CORE, "shim/sharing/"],
    "shim/metal/": [*PORTABLE, CORE],
    "shim/host/": [*LINUX, CORE],
    "shim/adapters/mlx/": [*LINUX, CORE, "shim/adapters/*"],
    "shim/adapters/pytorch/": [*LINUX, CORE, "shim/adapters/*"],
    "shim/adapters/*": [*PORTABLE, CORE],
    "examples/": [],
    "tests/sim/": [],
    "tests/": ["policy/", "state/", "cli/", "shim/", "tests/sim/"],
}

# None of these declares a system call, a clock, a thread or a GPU type. stdio.h is for snprintf.
POLICY_HEADERS = {
    *("inttypes.h", "limits.h", "stdalign.h", "stdarg.h", "stdatomic.h", "stdbool.h", "stddef.h"),
    *("search.h", "stdint.h", "stdio.h", "stdlib.h", "string.h", "uthash.h", "utlist.h"),
}

SUFFIXES = {".c", ".h", ".cc", ".hh", ".m", ".S", ".def"}
INCLUDE = re.compile(r'\s*#\s*include\b\s*(?:[<"](.+?)[>"])?')


def holds(part: str, path: str) -> bool:
    if part.endswith("/*"):
        return posixpath.dirname(path) == posixpath.dirname(part)
    return path.startswith(part) if part.endswith("/") else path == part


def resolve(root: Path, source: str, header: str) -> str | None:
    """The header's path in the tree, or None if it comes from outside."""
    for folder in posixpath.dirname(source), "":
        path = posixpath.normpath(posixpath.join(folder, header))
        if (root / path).is_file():
            return path
    return None


def objection(root: Path, source: str, part: str, header: str | None) -> str | None:
    if header is None:
        return "an include must name its header"
    path = resolve(root, source, header)
    if path is None:
        allowed = part != "policy/" or header in POLICY_HEADERS
    else:
        allowed = any(holds(each, path) for each in [part, *MAY_INCLUDE[part]])
    return None if allowed else f"{part} may not include {path or header}"


def faults_in(root: Path, source: str) -> Iterator[str]:
    part = next((each for each in MAY_INCLUDE if holds(each, source)), None)
    if part is None:
        yield f"{source}: its folder has no row in scripts/layers.py"
        return
    for number, line in enumerate((root / source).read_text().splitlines(), 1):
        include = INCLUDE.match(line)
        if include and (why := objection(root, source, part, include[1])):
            yield f"{source}:{number}: {why}"


def faults(root: Path) -> list[str]:
    tops = sorted({part.split("/")[0] for part in MAY_INCLUDE})
    files = [path for top in tops for path in sorted((root / top).rglob("*"))]
    sources = [path.relative_to(root).as_posix() for path in files if path.suffix in SUFFIXES]
    return [fault for source in sources for fault in faults_in(root, source)]


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1] if sys.argv[1:] else "."))) or None)
