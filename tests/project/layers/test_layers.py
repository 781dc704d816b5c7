import subprocess
import sys

import pytest
from launch import ROOT


def check(root):
    command = [sys.executable, ROOT / "scripts/layers.py", root]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, done.stderr.strip()


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_the_tree_keeps_to_its_layers():
    assert check(ROOT) == (0, "")


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ("policy/a.c", "shim/runtime/log.h"),
        ("state/a.c", "shim/runtime/log.h"),
        ("cli/view/a.c", "shim/core/governor.h"),
        ("shim/a.c", "shim/backends/cuda/driver/api.h"),
        ("shim/a.c", "os/linux.h"),
        ("shim/metal/a.c", "shim/backends/cuda/driver/api.h"),
        ("shim/cuda/spill/a.c", "shim/adapters/visit.h"),
        ("shim/adapters/mlx/a.c", "shim/adapters/pytorch_cuda/abi.h"),
        ("shim/cuda/a.def", "tests/sim/cudasim.h"),
        ("tests/sim/driver/a.c", "base/units.h"),
        ("tests/sim/a.c", "tests/support/programs/check.h"),
    ],
)
def test_an_include_across_the_layers_is_named(tmp_path, source, header):
    status, said = check(tree(tmp_path, {source: f'\n#include "{header}"\n', header: ""}))
    assert status == 1
    assert said.startswith(f"{source}:2: ")
    assert said.endswith(f" may not include {header}")


@pytest.mark.parametrize("line", ['#include "../shim/log.h"', "  #  include<shim/runtime/log.h>"])
def test_another_spelling_does_not_hide_it(tmp_path, line):
    said = check(tree(tmp_path, {"policy/a.h": line, "shim/runtime/log.h": ""}))
    assert said == (1, "policy/a.h:1: policy/ may not include shim/runtime/log.h")


def test_a_macro_does_not_hide_it(tmp_path):
    said = check(tree(tmp_path, {"policy/a.c": "#include HEADER"}))
    assert said == (1, "policy/a.c:1: an include must name its header")


@pytest.mark.parametrize("header", ["unistd.h", "sys/mman.h", "time.h", "pthread.h", "cuda.h"])
def test_policy_gets_no_header_of_the_system_or_a_gpu(tmp_path, header):
    include = f"#include <{header}>"
    said = check(tree(tmp_path, {"policy/a.c": include, "shim/cuda/a.c": include}))
    assert said == (1, f"policy/a.c:1: policy/ may not include {header}")


def test_a_new_back_end_needs_a_row(tmp_path):
    said = check(tree(tmp_path, {"shim/rocm/a.c": ""}))
    assert said == (1, "shim/rocm/a.c: its folder has no row in scripts/layers.py")
