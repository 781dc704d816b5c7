"""Writes NAME.lock beside each NAME.txt in scripts/requirements/: every package that the list
brings, for every platform, with its hashes.

    pins.py UV

A version that a lock already has is kept for as long as it fits the list.
"""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from deps import REQUIREMENTS, pip_options

# A lock serves the oldest of these that its packages allow, and every later one.
PYTHONS = ("3.9", "3.10", "3.11")


def lock(uv: str, listing: Path) -> None:
    command = [uv, "pip", "compile", "--quiet", "--universal", "--generate-hashes", "--no-annotate"]
    command += ["--custom-compile-command", "make pins"]
    command += [listing.name, "--output-file", listing.with_suffix(".lock").name]
    command += [option for option in pip_options(listing) if option == "--no-deps"]
    for python in PYTHONS:
        attempt = [*command, "--python", sys.executable, "--python-version", python]
        done = subprocess.run(attempt, cwd=REQUIREMENTS, capture_output=True, text=True)
        if done.returncode == 0:
            return
    sys.exit(f"pins: {listing.name}: {done.stderr}")


if __name__ == "__main__":
    for each in sorted(REQUIREMENTS.glob("*.txt")):
        if not each.name.endswith(".conda.txt"):
            lock(str(Path(sys.argv[1]).absolute()), each)
