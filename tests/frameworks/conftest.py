import json
import os
import sys

import pytest
from launch import BUILD, DEPS, LIBRARY, ROOT, launch


@pytest.fixture
def run_client():
    """Runs a scenario of tests/frameworks/programs on the simulator. Returns its result and log.

    `packages` names one or more folders of build/deps, with spaces between."""

    def run(packages, script, *scenario, governed=True, **variables):
        packages = packages.replace("torch-new", os.environ.get("TORCH_WHEEL", "torch-new"))
        path = [DEPS / name / "packages" for name in packages.split()]
        path += ROOT / "tests/support", ROOT / "examples"
        defaults = {
            "VRAMGOV_CACHE_LIMIT": "256M",
            "CUDASIM_DIR": BUILD / "sim",
            "PYTHONPATH": os.pathsep.join(map(str, path)),
            "PYTHONNOUSERSITE": 1,
            "timeout": 300,
        }
        command = (
            ROOT / "tests/sim/run",
            sys.executable,
            ROOT / "tests/frameworks/programs" / script,
        )
        defaults["preload"] = LIBRARY if governed else None
        done = launch(*command, *scenario, **defaults | variables)
        assert "cudasim:" not in done.stderr
        return json.loads(done.stdout), done.stderr

    return run
