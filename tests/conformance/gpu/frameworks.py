"""Real frameworks on the machine's driver, without vramgov and with it. Figures are MiB."""

import os
import re

import pytest
from card import CARD
from launch import ROOT
from runs import Runs, is_installed, is_present, last_line, require

pytestmark = pytest.mark.on_gpu

DEFAULT_CEILING, CEILING, LIMIT = 2048, 256, 2048
SLACK = 64  # for code and tables, which differ a little from one process to the next

# Only the defaults spend five seconds waiting for the idle trim.
SETTINGS = {
    "bare": {},
    "defaults": {},
    "ceiling": {"VRAMGOV_CACHE_LIMIT": f"{CEILING}M", "VRAMGOV_IDLE_TRIM": "1s"},
    "limit": {"VRAMGOV_LIMIT": f"{LIMIT}M", "VRAMGOV_IDLE_TRIM": "1s"},
}
SETTINGS["retry"] = SETTINGS["ceiling"] | {"VRAMGOV_ADAPTERS": "retry"}
PACKAGE_OF_PHASE = {"hugging_face": "transformers"}
PACKAGE_OF_PHASE |= dict.fromkeys(["triton", "compiled", "compiled_graphs"], "triton")


def pytest_generate_tests(metafunc):
    workload = metafunc.cls
    for name, values in [
        ("measured", workload.measured),
        ("setting", ["bare", *workload.settings]),
        ("governed", workload.settings),
        ("phase", workload.phases),
    ]:
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, values)


@pytest.fixture(scope="session")
def compiler_caches(tmp_path_factory):
    """Shared, so that each kernel is compiled once. Inductor's workers would disturb the times."""
    names = "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUPY_CACHE_DIR"
    folders = {name: tmp_path_factory.mktemp("cache") for name in names}
    return folders | {"TORCHINDUCTOR_COMPILE_THREADS": 1}


def selected_settings(request):
    """So that `-k` saves the imports of the runs that it leaves out."""
    items = [item for item in request.session.items if item.cls is request.cls]
    return {"bare"}.union(*(item.callspec.params.values() for item in items))


@pytest.fixture(scope="class")
def runs(request, tmp_path_factory, compiler_caches):
    workload = request.cls
    require(workload.packages[0])
    absent = [phase for phase, package in PACKAGE_OF_PHASE.items() if not is_present(package)]
    phases = [phase for phase in workload.phases if phase not in absent]
    settings = {
        name: (
            [*phases, "refusal"] if name == "limit" else phases,
            compiler_caches | workload.variables() | variables,
        )
        for name, variables in SETTINGS.items()
        if name in selected_settings(request)
    }
    started = Runs(workload.program, workload.packages, settings, tmp_path_factory.mktemp("runs"))
    yield started
    started.end()


def answer_of(runs, setting, phase):
    """A phase that has failed is a reason to skip the checks that need it. It fails one check
    itself, unless it fails without vramgov too."""
    if phase in PACKAGE_OF_PHASE:
        require(PACKAGE_OF_PHASE[phase])
    if error := (answer := runs[setting].answer(phase)).get("error"):
        where = "without vramgov" if setting == "bare" else f"in the {setting} run"
        pytest.skip(f"{phase} fails {where}: {last_line(error)}")
    return answer


def require_nvml():
    if CARD["used_mib"] == "unknown":
        pytest.skip("NVML gives no figure for this card's memory")


def library_path(*folders):
    return os.pathsep.join(map(str, filter(None, [os.environ.get("LD_LIBRARY_PATH"), *folders])))


def fail_on_error(run, phase):
    if error := run.answer(phase).get("error"):
        pytest.fail(f"{error}\n{run.ending}", pytrace=False)


class Workload:
    """A subclass names its `program`, the `packages` that it uses, its `settings` besides bare, its
    `phases`, and those of them whose memory is `measured`."""

    is_in_reach = False  # whether an adapter reaches its cache by default

    @classmethod
    def label(cls):
        return cls.__name__.removeprefix("Test")

    def test_each_phase_works(self, runs, setting, phase):
        answer_of(runs, "bare", phase)
        fail_on_error(runs[setting], phase)

    def test_it_is_governed_and_ends_well(self, runs, governed, record_property):
        answer_of(runs, "bare", self.phases[0])
        if runs["bare"].process.returncode != 0:
            pytest.skip("the bare run did not end well")
        run = runs[governed]
        for text in list(dict.fromkeys(re.findall(r"\] warn: (.*)", run.log)))[:5]:
            row = {"Workload": self.label(), "Setting": governed, "Warning": text}
            record_property("row", ["vramgov's warnings", row])
        is_governed = "governing CUDA memory" in run.log
        if run.process.returncode != 0 or not is_governed or "] error: " in run.log:
            pytest.fail(run.ending, pytrace=False)

    def test_results_equal_bare(self, runs, governed, phase):
        bare, answer = (answer_of(runs, each, phase) for each in ("bare", governed))
        if CARD["is_simulator"]:
            pytest.skip("the simulator runs no framework's kernel, so there is nothing to compare")
        assert bare.get("is_finite", True) and len(set(bare["results"])) > 1, "bare computed junk"
        assert answer["results"] == bare["results"]

    def test_memory_is_bounded(self, runs, governed, measured, record_property):
        bare, answer = (answer_of(runs, each, measured) for each in ("bare", governed))
        for setting, each in ("bare", bare), (governed, answer):
            record_property("row", ["Frameworks", self.row(measured, setting, each)])
        require_nvml()
        held = answer["peak"] - bare["overhead"]
        assert held >= bare["live_peak"] - SLACK, "NVML does not show this process's memory"
        assert answer["peak"] <= bare["peak"] + SLACK
        if self.is_in_reach or governed == "retry":
            ceiling = CEILING if "VRAMGOV_CACHE_LIMIT" in SETTINGS[governed] else DEFAULT_CEILING
            # The half is for gaps between tensors, and for a pool that is trimmed after it grows.
            assert held <= 1.5 * bare["live_peak"] + ceiling + SLACK
        assert governed != "limit" or held <= LIMIT + SLACK

    @pytest.mark.parametrize("under", ["limit"])
    def test_only_what_cannot_fit_is_refused(self, runs, under):
        answer_of(runs, "bare", self.phases[0])
        fail_on_error(runs[under], "refusal")
        expected = {"total": pytest.approx(LIMIT, abs=4), "refused": [False, True, False]}
        assert runs[under].answer("refusal") == expected | {"is_intact": True}

    def row(self, phase, setting, answer):
        has_nvml = CARD["used_mib"] != "unknown"
        return {
            "Workload": f"{self.label()} {answer['version']}, {phase}",
            "Setting": setting,
            "Live peak MiB": answer["live_peak"],
            "NVML peak MiB": answer["peak"] if has_nvml else "unknown",
            "Of that, context and code": answer["overhead"] if has_nvml else "unknown",
            "Requests a second, one shape": round(answer.get("steady_rate", 0), 1) or "",
            "Changing shapes": round(answer["rate"], 1),
        }


class PyTorch(Workload):
    program, packages = "in_pytorch.py", ("torch", "triton", "transformers")
    settings = "defaults", "ceiling", "limit"
    phases = "eager", "shrinking", "graph", "hugging_face", "triton", "compiled"
    measured = "eager", "hugging_face"
    is_in_reach = True

    @classmethod
    def variables(cls):
        return {"PYTORCH_CUDA_ALLOC_CONF": cls.option, "HF_HUB_OFFLINE": 1}

    @pytest.mark.parametrize("under", ["ceiling"])
    def test_a_busy_server_gives_back_what_a_large_request_took(self, runs, under):
        bare, answer = (answer_of(runs, each, "shrinking") for each in ("bare", under))
        require_nvml()
        assert answer["held"] <= bare["floor"] + CEILING + 2 * SLACK < bare["held"]

    def test_the_idle_trim_empties_the_cache_beside_a_graph(self, runs, governed, record_property):
        bare, answer = (answer_of(runs, each, "graph") for each in ("bare", governed))
        require_nvml()
        row = {"Workload": self.label(), "Setting": governed, "Idle": answer["rested"]}
        row |= {"Bare": bare["rested"], "Bare, after empty_cache()": bare["floor"]}
        record_property("row", ["MiB by NVML at rest, with a live graph", row])
        assert answer_of(runs, governed, "eager")["allocator"] == self.allocator
        assert answer["rested"] <= bare["floor"] + SLACK < bare["rested"], runs[governed].ending


# The most telling come first, in case the time runs out.


class TestPyTorchNative(PyTorch):
    allocator, option = "native", ""
    phases = *PyTorch.phases, "compiled_graphs"


class TestCuPy(Workload):
    program, packages = "in_cupy.py", ("cupy",)
    settings = "defaults", "retry", "limit"
    phases, measured = ("arrays", "product"), ("arrays",)

    @classmethod
    def variables(cls):
        if CARD["is_simulator"] and is_installed("cupy"):
            pytest.skip("only the pinned CuPy is known to run on the simulator")
        variables = {"CUPY_ACCELERATORS": ""}  # CUB's reductions take seconds to compile
        if not is_installed("cupy"):  # the pinned one uses torch-old's libraries
            folders = ROOT.glob("build/deps/torch-old/packages/nvidia/*/lib")
            variables["LD_LIBRARY_PATH"] = library_path(*folders)
        return variables


class TestJax(Workload):
    program, packages = "in_jax.py", ("jax",)
    settings = "defaults", "limit"
    phases, measured = ("arrays", "product"), ("arrays",)

    @classmethod
    def variables(cls):
        """XLA_FLAGS may be how this machine's JAX finds the CUDA toolkit."""
        variables = {"JAX_PLATFORMS": "cuda", "XLA_FLAGS": os.environ.get("XLA_FLAGS", "")}
        if CARD["is_simulator"]:  # which has only stand-ins for NVIDIA's libraries
            variables["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = 1
            variables["XLA_FLAGS"] = "--xla_gpu_autotune_level=0 --xla_gpu_cublas_fallback=false"
            variables["LD_LIBRARY_PATH"] = library_path(ROOT / "build/sim/cudnn")
        return variables


class TestPyTorchExpandable(PyTorch):
    allocator, option = "expandable", "expandable_segments:True"


class TestPyTorchAsync(PyTorch):
    allocator, option = "async", "backend:cudaMallocAsync"
