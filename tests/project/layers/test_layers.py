import subprocess
import sys

import pytest
from launch import ROOT


def check(root, *objects):
    command = [sys.executable, ROOT / "scripts/layers.py", root, *objects]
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
        ("base/a.c", "os/os.h"),
        ("shim/runtime/a.c", "shim/core/device.h"),
        ("shim/core/a.c", "shim/backends/cuda/driver/api.h"),
        ("shim/core/a.c", "shim/service/service.h"),
        ("shim/core/a.c", "os/linux.h"),
        ("shim/backends/metal/a.c", "shim/backends/cuda/driver/api.h"),
        ("shim/backends/cuda/a.c", "shim/backends/cuda/spill/internal.h"),
        ("shim/backends/cuda/spill/a.c", "shim/adapters/mlx/mlx.h"),
        ("shim/adapters/mlx/a.c", "shim/backends/metal/metal.h"),
        ("shim/backends/cuda/a.def", "tests/sim/cudasim.h"),
        ("tests/sim/driver/a.c", "base/units.h"),
        ("tests/sim/a.c", "tests/support/programs/check.h"),
    ],
)
def test_an_include_across_the_layers_is_named(tmp_path, source, header):
    status, said = check(tree(tmp_path, {source: f'\n#include "{header}"\n', header: ""}))
    assert status == 1
    assert said.startswith(f"{source}:2: ")
    assert said.endswith(f" may not include {header}")


@pytest.mark.parametrize(
    "line", ['#include "../shim/runtime/log.h"', "  #  include<shim/runtime/log.h>"]
)
def test_another_spelling_does_not_hide_it(tmp_path, line):
    said = check(tree(tmp_path, {"policy/a.h": line, "shim/runtime/log.h": ""}))
    assert said == (1, "policy/a.h:1: policy/ may not include shim/runtime/log.h")


def test_a_macro_does_not_hide_it(tmp_path):
    said = check(tree(tmp_path, {"policy/a.c": "#include HEADER"}))
    assert said == (1, "policy/a.c:1: an include must name its header")


@pytest.mark.parametrize("header", ["unistd.h", "sys/mman.h", "time.h", "pthread.h", "cuda.h"])
def test_policy_gets_no_header_of_the_system_or_a_gpu(tmp_path, header):
    include = f"#include <{header}>"
    said = check(tree(tmp_path, {"policy/a.c": include, "shim/core/a.c": include}))
    assert said == (1, f"policy/a.c:1: policy/ may not include {header}")


def test_a_new_back_end_needs_a_row(tmp_path):
    said = check(tree(tmp_path, {"shim/backends/rocm/a.c": ""}))
    assert said == (1, "shim/backends/rocm/a.c: its folder has no row in scripts/layers.py")


def compiled(root, callees):
    """Objects 0.o, 1.o and so on, each of which calls the one that `callees` gives for it."""
    sources = {
        f"{caller}.c": f"void f{callee}(void); void f{caller}(void) {{ f{callee}(); }}"
        for caller, callee in enumerate(callees)
    }
    subprocess.run(["cc", "-c", *sources], cwd=tree(root, sources), check=True)
    return sorted(map(str, root.glob("*.o")))


def test_a_circle_of_four_objects_is_named_without_its_callers(tmp_path):
    objects = compiled(tmp_path, [1, 2, 3, 0, 0])
    assert check(tmp_path, *objects) == (1, f"a circle of 4 files: {' '.join(objects[:4])}")


@pytest.mark.parametrize("callees", [[1, 2, 0, 0], [1, 2, 3, 4, 9]], ids=["three", "a chain"])
def test_a_smaller_circle_or_a_long_chain_is_accepted(tmp_path, callees):
    assert check(tmp_path, *compiled(tmp_path, callees)) == (0, "")
