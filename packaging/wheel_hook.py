"""The hook for hatchling that puts the command and the libraries in a wheel.

Under pip it builds them for this machine. `make dist` has built them already, and names their
tree and their platform in WHEEL_TREE and WHEEL_PLATFORM.
"""

from __future__ import annotations

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parents[1]
PREBUILT = os.environ.get("WHEEL_TREE")
ON_A_MAC = sys.platform == "darwin"


def nvidia_headers() -> list[str]:
    listings = [ROOT / "scripts/requirements" / name for name in ("cuda.txt", "nvml.txt")]
    return [pin for path in listings for pin in re.findall(r"^[^#\s]\S*", path.read_text(), re.M)]


def native_platform() -> str:
    system = "macosx_13_0" if ON_A_MAC else "linux"
    return f"{system}_{platform.machine()}"


def build_tree(work: Path) -> Path:
    """Leaves build/deps alone, since pip deletes the headers that it would link to."""
    if sys.platform != "linux" and not ON_A_MAC:
        sys.exit(f"vramgov is for Linux and macOS, not {sys.platform}")
    if not shutil.which("make") or not (os.environ.get("CC") or shutil.which("cc")):
        sys.exit("vramgov needs make and a C compiler to build from source; a wheel needs neither")
    folder = work.relative_to(ROOT)  # make cannot have spaces in it
    variables = {"BUILD": folder, "DEPS": folder / "deps", "PYTHON": f'"{sys.executable}"'}
    # A warning that only the user's compiler has should not cost the install.
    variables |= {"WARNINGS": "", "DESTDIR": folder, "PREFIX": "/tree"}
    env = dict(os.environ)
    if not ON_A_MAC:
        env["CUDA_HOME"] = str(distribution("nvidia-cuda-runtime").locate_file("nvidia/cu13"))
    assignments = [f"{name}={value}" for name, value in variables.items()]
    make = ["make", f"-j{os.cpu_count() or 1}", "install", *assignments]
    if subprocess.run(make, cwd=ROOT, env=env, check=False).returncode != 0:
        sys.exit("vramgov: the build failed; make's messages above say why")
    (work / "tree/lib/vramgov/folders.txt").unlink()
    return work / "tree"


class Hook(BuildHookInterface):  # type: ignore[misc]
    def dependencies(self) -> list[str]:
        return nvidia_headers() if sys.platform == "linux" and not PREBUILT else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if PREBUILT:
            tree, tag = Path(PREBUILT).resolve(), os.environ["WHEEL_PLATFORM"]
        else:
            (ROOT / "build").mkdir(exist_ok=True)
            self.work = tempfile.TemporaryDirectory(prefix="wheel-", dir=ROOT / "build")
            tree, tag = build_tree(Path(self.work.name)), native_platform()
        build_data["tag"] = f"py3-none-{tag}"
        build_data["pure_python"] = False
        build_data["shared_scripts"][str(tree / "bin/vramgov")] = "vramgov"
        for path in [*tree.glob("lib/**/*"), *tree.glob("share/**/*")]:
            if path.is_file():
                build_data["shared_data"][str(path)] = str(path.relative_to(tree))

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if not PREBUILT:
            self.work.cleanup()
