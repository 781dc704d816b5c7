"""Real PyTorch wheels, unmodified, on the simulator. All memory figures are MiB."""

import pytest
from launch import HOST_LIBRARY, LIBRARY

CEILING = 256
OPTIONS = {
    "native": "",
    "expandable": "expandable_segments:True",
    "async": "backend:cudaMallocAsync",
}
QUICK_IDLE = {"VRAMGOV_IDLE_TRIM": "50ms"}

every_mode = pytest.mark.parametrize("mode", OPTIONS)


@pytest.fixture(params=["torch-new", "torch-old"])
def wheel(request):
    return request.param


@pytest.fixture
def run(run_client, wheel):
    def run(*scenario, mode="native", warning=None, **variables):
        variables = {"PYTORCH_CUDA_ALLOC_CONF": OPTIONS[mode]} | variables
        result, log = run_client(wheel, "pytorch_scenarios.py", *scenario, **variables)
        warnings = [line for line in log.splitlines() if "] warn: " in line or "] error: " in line]
        assert len(warnings) == bool(warning)
        assert all(warning in line for line in warnings)
        return result

    return run


@every_mode
@pytest.mark.parametrize("shapes", ["rising", "random"])
def test_changing_shapes_stay_bounded_and_idle_releases_all(
    run, wheel, mode, shapes, record_property
):
    bare = run("workload", shapes, mode=mode, governed=False)
    governed = run("workload", shapes, mode=mode, VRAMGOV_IDLE_TRIM="500ms")
    record_property(
        "figures",
        f"{wheel} {mode:10} {shapes}: live peak {bare['live_peak']:4.0f}"
        + "".join(
            f" | {name} peak {each['peak']:5.0f}, idle {each['idle']:5.0f},"
            f" allocations {each['allocations']:3}"
            for name, each in [("bare", bare), ("governed", governed)]
        ),
    )
    most = 1.05 * {"rising": 816, "random": 1506}[shapes]
    assert governed["peak"] <= (most if mode == "native" else bare["peak"])
    assert governed["retries"] == 0
    assert governed["idle"] == governed["emptied"] < CEILING
    assert bare["idle"] > bare["emptied"] + CEILING
    assert mode != "native" or bare["peak"] > 2 * most


@pytest.mark.parametrize("wheel", ["torch-new"])
def test_the_host_library_governs_it_alike_alone_or_behind_the_other(run):
    for preload in HOST_LIBRARY, f"{LIBRARY}:{HOST_LIBRARY}":
        governed = run("workload", "rising", preload=preload, VRAMGOV_IDLE_TRIM="500ms")
        assert governed["peak"] <= 1.05 * (governed["live_peak"] + CEILING)
        assert governed["idle"] == governed["emptied"] < CEILING


def test_an_async_program_that_never_waits_is_bounded(run, wheel, record_property):
    bare, governed = (run("never_waiting", mode="async", governed=each) for each in (False, True))
    record_property("figures", f"{wheel} async      never waits: bare {bare} | governed {governed}")
    live, last_freed, step = 1000, 950, 32
    assert governed["peak"] <= live + last_freed + CEILING + step < bare["peak"] / 2


@every_mode
def test_a_steady_workload_makes_no_extra_allocations(run, wheel, mode, record_property):
    bare, governed = (run("steady", mode=mode, governed=each) for each in (False, True))
    record_property("figures", f"{wheel} {mode:10} steady: bare {bare} | governed {governed}")
    assert CEILING / 2 < bare["cached"] <= CEILING
    assert governed == bare


@every_mode
def test_a_pause_brings_the_cache_down_to_the_ceiling(run, mode):
    result = run("pause_over_the_ceiling", mode=mode, VRAMGOV_IDLE_TRIM="off")
    assert result["held"] <= CEILING + 32


def test_the_least_recently_used_segments_go_first(run):
    asked_driver = run("eviction_order")
    assert asked_driver == {"40": False, "50": True, "60": True, "70": False, "100": False}


@every_mode
def test_live_tensors_are_untouched(run, mode):
    assert run("contents", mode=mode, VRAMGOV_CACHE_LIMIT="64M", **QUICK_IDLE) == {"intact": 194}


@every_mode
def test_a_graph_capture_is_undisturbed(run, mode):
    result = run("capture", mode=mode, CUDASIM_MAP_IN_CAPTURE=1, **QUICK_IDLE)
    assert result["replayed"]
    assert result["idle"] == result["emptied"]


def test_a_trim_does_not_make_a_request_break_another_threads_capture(run):
    assert run("request_during_a_capture", **QUICK_IDLE) == {"served": 2}


def test_a_deleted_graphs_memory_comes_under_the_ceiling(run):
    result = run("deleted_graph", VRAMGOV_IDLE_TRIM="off")
    assert result["with_graph"] > 1000
    assert result["afterwards"] <= CEILING + 2


def test_a_private_pool_neither_fails_nor_causes_churn(run):
    assert run("beside_a_private_pool", warning="will not release") == {"allocations": [6, 6, 6]}


@pytest.mark.parametrize("mode", ["native", "expandable"])
def test_the_whole_card_stays_available(run, mode):
    assert run("full_card", mode=mode, CUDASIM_MEMORY="1G") == {"recovered": True}


def test_the_programs_own_empty_cache_returns_everything(run):
    assert run("own_empty_cache") == {"held": 0}


def test_the_users_allocator_options_stand(run):
    options = {"PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb:64,garbage_collection_threshold:0.8"}
    bare, governed = (run("options", governed=each, **options) for each in (False, True))
    assert governed.pop("peak") <= 190 + CEILING < bare.pop("peak")
    assert governed == bare


def test_adapters_off_leaves_pytorch_alone(run):
    assert run("options", VRAMGOV_ADAPTERS="off") == run("options", governed=False)


@every_mode
def test_threads_on_two_devices(run, mode):
    result = run("threads_on_two_devices", mode=mode, CUDASIM_DEVICES=2, **QUICK_IDLE)
    assert result == {"finished": 4, "held": 0}


@every_mode
def test_the_worker_makes_no_context_on_an_unused_device(run, mode):
    result = run("second_device_only", mode=mode, CUDASIM_DEVICES=2, **QUICK_IDLE)
    assert result == {"held": 0, "contexts_on_first": 0}


@pytest.mark.parametrize("mode", ["native", "expandable"])
def test_a_trim_waits_for_work_on_the_memorys_own_device(run, mode):
    result = run(
        "work_queued_on_another_device", mode=mode, CUDASIM_DEVICES=2, VRAMGOV_IDLE_TRIM="500ms"
    )
    assert result == {"trimmed": True, "intact": True}


def test_a_slow_eviction_holds_up_no_request(run):
    result = run("request_during_a_slow_eviction", VRAMGOV_REUSE="off", **QUICK_IDLE)
    assert result == {"served": True}


def test_it_stands_aside_while_history_is_recorded(run):
    result = run("recording_history", warning="while it records its history", **QUICK_IDLE)
    assert result == {"while_recording": 300, "afterwards": 0}


def test_an_exception_from_pytorch_is_caught(run):
    result = run("failing_release", mode="expandable", warning="PyTorch threw", **QUICK_IDLE)
    assert result == {"failed_waits": 1, "served": True}


@every_mode
def test_exit_during_a_trim(run, mode):
    assert run("exit_during_a_trim", mode=mode, **QUICK_IDLE)["trimming"]


def test_fork_during_a_trim(run):
    result = run("fork_during_a_trim", mode="expandable", **QUICK_IDLE)
    assert result == {"trimming": True, "child_status": 0}


def test_cpu_use_is_silent_and_the_profiler_still_hears_of_tensors(run_client, wheel):
    result, log = run_client(wheel, "pytorch_scenarios.py", "without_the_gpu", CUDASIM_DEVICES=0)
    assert result == {"profiled": 2**20}
    assert "vramgov[" not in log
