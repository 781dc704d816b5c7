"""vramgov status, over hand-written reports."""

import os
import re
import signal

import pytest
from launch import ROOT
from state_folder import (
    CARD_UUID,
    GIB,
    HOSTILE,
    MIB,
    OTHER_CARD,
    UNKNOWN,
    device,
    eventually,
    ms_ago,
)


def add_busy_server(folder):
    gpu = device(live_bytes=3 * GIB // 2, cached_bytes=200 * MIB, spilled_bytes=6 * GIB)
    gpu |= {"peak_bytes": 2 * GIB, "limit_bytes": 8 * GIB, "resident_limit_bytes": 4 * GIB}
    gpu |= {"refusals": 2, "refused_bytes": 512 * MIB, "refused_at_ms": ms_ago(600)}
    gpu |= {"spill": "on", "looked_at_ms": 1, "outside_bytes": 300 * MIB, "processes_at_look": 1}
    return folder.add(
        "voices",
        devices=[gpu, device("host", live_bytes=MIB, cached_bytes=2 * MIB)],
        adapter="pytorch",
        mode="observe",
        is_asleep=1,
        worked_at_ms=ms_ago(7200),
        cache_limit_bytes=2 * GIB,
        settings="CACHE_LIMIT=2GiB LIMIT=0=8GiB,1=50%",
        warnings=["a doubt"],
    )


def test_the_table_has_every_figure_in_80_columns(folder):
    add_busy_server(folder).take_this_pid()
    lines = folder.run("status").stdout.splitlines()
    assert max(map(len, lines)) <= 80
    rows = [" ".join(line.split()).replace(str(os.getpid()), "N") for line in lines]
    assert rows == [
        "PID NAME DEV LIVE CACHED SPILLED PEAK CEILING LIMIT IDLE ADAPTER",
        "N voices 0 1.5G 200M 6G 2G 2G 8G 2h pytorch",
        "asleep; observing only; 1 warning: see vramgov doctor N",
        "resident limit 4G; last refusal: 512M, 10m ago; 2 refusals in all",
        "N voices host 1M 2M 0 - off",
        "",
        "CARD SIZE LIVE CACHED UNATTRIBUTED",
        f"{CARD_UUID} 12G 1.5G 200M 300M",
    ]


def test_the_json_sums_the_devices(folder):
    add_busy_server(folder).take_this_pid()
    [process] = folder.status()
    gpu, host = process["devices"]
    assert (process["pid"], process["own_pid"]) == (os.getpid(), 101)
    assert [process[f"{kind}_bytes"] for kind in ("live", "cached", "spilled")] == [
        3 * GIB // 2 + MIB,
        202 * MIB,
        6 * GIB,
    ]
    assert process["settings"] == {"CACHE_LIMIT": "2GiB", "LIMIT": "0=8GiB,1=50%"}
    assert process["warnings"] == ["a doubt"] and process["asleep"] and process["responding"]
    assert 7200 <= process["idle_seconds"] < 7500
    assert (gpu["device"], gpu["uuid"], gpu["limit_bytes"]) == (0, CARD_UUID, 8 * GIB)
    assert gpu["last_refusal"]["bytes"] == 512 * MIB and gpu["last_refusal"]["seconds_ago"] >= 600
    assert host["device"] == "host"
    assert {host[n] for n in ("uuid", "limit_bytes", "unattributed_bytes", "last_refusal")} == {
        None
    }


def test_every_name_in_the_json_is_documented(folder):
    add_busy_server(folder)
    [process] = folder.status()
    names = {*process, *process["devices"][0], *process["devices"][0]["last_refusal"]}
    assert names <= set(re.findall(r"`(\w+)`", (ROOT / "docs/command.md").read_text()))


def test_a_hidden_cache_is_unknown_and_not_zero(folder):
    folder.add(hidden_cache="XLA", devices=[device(cached_bytes=5), device("host", cached_bytes=7)])
    [process] = folder.status()
    assert (process["cached_bytes"], process["visible_cached_bytes"]) == (None, 12)
    assert [each["cached_bytes"] for each in process["devices"]] == [None, 7]
    assert folder.run("status").stdout.splitlines()[1].split()[4] == "unknown"


@pytest.mark.parametrize(
    ("look", "expected"),
    [
        ({"outside_bytes": 1000, "processes_at_look": 3}, 1000 - 110),
        ({"outside_bytes": 50, "processes_at_look": 3}, 0),
        ({"outside_bytes": 1000, "processes_at_look": 4}, None),
    ],
    ids=["less the others", "never negative", "one has ended since"],
)
def test_unattributed_comes_from_the_latest_look_at_the_card(folder, look, expected):
    old_look = {"looked_at_ms": 5, "outside_bytes": 7777, "processes_at_look": 1}
    neighbour = device(1, live_bytes=100, cached_bytes=10, spilled_bytes=9, **old_look)
    folder.add(joined_at_ms=1, devices=[neighbour])
    folder.add(devices=[device(live_bytes=400, looked_at_ms=6, **look)])
    folder.add(joined_at_ms=2, devices=[device(uuid=OTHER_CARD, live_bytes=300)])
    folder.add(joined_at_ms=7, devices=[device("host")])  # too late to stand in for one that ended
    found = [each["devices"][0]["unattributed_bytes"] for each in folder.status()]
    assert found == [expected, expected, None, None]
    assert re.findall(r"\d=[AB]", folder.run("status").stdout) == ["1=A", "0=A", "0=B"]


def test_absurd_figures_do_not_wrap_round(folder):
    huge = {"live_bytes": UNKNOWN - 1, "cached_bytes": UNKNOWN}
    folder.add(worked_at_ms=UNKNOWN - 1, devices=[device(0, **huge), device(1, **huge)])
    folder.add(devices=[])
    absurd, empty = folder.status()
    assert (absurd["live_bytes"], absurd["cached_bytes"], absurd["idle_seconds"]) == (None, None, 0)
    assert (empty["live_bytes"], empty["idle_seconds"], empty["devices"]) == (0, None, [])
    assert "16E" in folder.run("status").stdout


@pytest.mark.parametrize(
    ("size", "shown"),
    [
        (1023, "1023B"),
        (1024, "1K"),
        (GIB - 1, "1G"),
        (100 * MIB - 1, "100M"),
        (11900 * MIB, "11.6G"),
    ],
)
def test_sizes_are_rounded_to_fit_a_column(folder, size, shown):
    folder.add(devices=[device(live_bytes=size)])
    assert folder.run("status").stdout.splitlines()[1].split()[3] == shown


def test_hostile_text_stays_text(folder):
    gpu = device(HOSTILE, uuid=HOSTILE, spill="failed", spill_note=HOSTILE)
    texts = dict.fromkeys(("adapter", "mode", "version", "backend", "hidden_cache"), HOSTILE)
    folder.add(
        HOSTILE, devices=[gpu], settings=HOSTILE + b"=" + HOSTILE, warnings=[HOSTILE], **texts
    )
    [process] = folder.status()
    assert process["name"] == HOSTILE.decode("latin-1") == process["devices"][0]["device"]
    for words in ["status"], ["status", "--json"], ["metrics"], ["top"], ["trim", "--all"]:
        assert folder.run(*words).stdout.replace("\n", "").isprintable()
    assert r'a"b\c\x0ad\x1b[2J\xff\xc2\x9b' in folder.run("status").stdout
    assert folder.run("status", "nobody", status=1).stderr.replace("\n", "").isprintable()


def test_wide_names_line_up_or_are_escaped_for_the_locale(folder):
    folder.add("語音語音", devices=[])
    folder.add("eightish", devices=[])
    folder.add("a\u202eb", devices=[])
    text = folder.run("status").stdout
    wide, plain, _ = (line for line in text.splitlines() if line.startswith("10"))
    assert wide.replace("101  語音語音", "102  eightish") == plain
    assert "\u202e" not in text
    assert folder.run("status", LC_ALL="C").stdout.isascii()


def test_one_that_does_not_answer_keeps_its_last_figures(folder):
    folder.add(answer=None, written_at_ms=ms_ago(300), devices=[device(live_bytes=5)])
    assert [(each["responding"], each["live_bytes"]) for each in folder.status()] == [(False, 5)]
    assert "not responding; figures are from 5m ago" in folder.run("status").stdout
    assert folder.strangers() == []


def test_the_dead_are_dropped_and_the_unreadable_are_named(folder):
    folder.add("dead").die()
    folder.add().report.write_text("vramgov-state 1\npid 5\n")
    folder.add().report.write_text("vramgov-state 2\npid 5\nend\n")
    folder.add().report.write_text("vramgov-state 1\npid 5\n" + "key value\n" * 10_000 + "end\n")
    folder.add("sound")
    done = folder.run("status")
    assert re.findall(r"^\d+ +(\w+)", done.stdout, re.M) == ["sound"]
    assert sorted(line.split(": ")[2] for line in done.stderr.splitlines()) == [
        "it is damaged",
        "it is over 64KiB, which no report is",
        "its format is that of another version of vramgov",
    ]


def test_many_are_sorted_by_pid(folder):
    for pid in range(200, 0, -1):
        folder.add(pid=pid, answer=None)
    assert [each["pid"] for each in folder.status()] == list(range(1, 201))


def test_ctrl_c_leaves_no_mailbox(folder):
    stuck = folder.add(answer=lambda *_: None)
    command = folder.start("trim", "server")
    eventually(lambda: "trim" in stuck.requests)
    assert len(folder.strangers()) == 1
    command.send_signal(signal.SIGINT)
    assert command.wait(30) == -signal.SIGINT
    assert folder.strangers() == []


def test_nothing_governed_is_no_error_and_makes_no_folder(folder, tmp_path):
    assert folder.run("status", "--json").stdout == "[]\n"
    unmade = tmp_path / "unmade"
    assert f"No governed process in {unmade}" in folder.run("status", "--state-dir", unmade).stdout
    assert not unmade.exists()


@pytest.mark.parametrize("words", ["status", "top", "metrics", "trim a", "set a reuse=on"])
def test_an_unusable_folder_is_an_error_with_its_cause(folder, words):
    def error(*more, **variables):
        done = folder.run(*words.split(), *more, status=1, **variables)
        assert done.stdout == ""
        return done.stderr

    assert "VRAMGOV_STATE_DIR is off" in error(VRAMGOV_STATE_DIR="off")
    assert "--state-dir is off" in error("--state-dir=off")
    assert "No such file" in error("--state-dir", folder.path / "no/such")
    folder.path.chmod(0o777)
    assert "others can write to it" in error()
