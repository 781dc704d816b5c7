"""vramgov set, trim, sleep and wake, with stand-ins that answer as a test wants."""

import os

import pytest
from state_folder import eventually


def orders_to(member):
    return [each for each in member.requests if each != "report"]


@pytest.mark.parametrize("verb", ["trim", "sleep", "wake"])
def test_a_name_means_every_process_with_it_once(folder, verb):
    first, other, second = folder.add(), folder.add("other"), folder.add()
    lines = folder.run(verb, "server", "101").stdout.splitlines()
    assert sorted(lines) == [f"server (101): {verb}", f"server (103): {verb}"]
    assert (orders_to(first), orders_to(second), other.requests) == ([verb], [verb], [])


def test_a_pid_as_seen_here_comes_before_a_process_s_own(folder):
    folder.add("inside", pid=os.getpid())
    folder.add("here", pid=7).take_this_pid()
    assert folder.run("trim", os.getpid()).stdout == f"here ({os.getpid()}): trim\n"
    assert folder.run("trim", 7).stdout == f"here ({os.getpid()}): trim\n"


def test_an_ambiguous_pid_lists_the_ids_which_then_work(folder):
    first, second, other = folder.add("a", pid=1), folder.add("b", pid=1), folder.add()
    error = folder.run("trim", 1, status=1).stderr
    assert "ambiguous" in error and first.id in error and second.id in error
    assert other.id not in error
    assert folder.run("trim", second.id).stdout == "b (1): trim\n"
    assert first.requests == []


def test_no_match_lists_the_candidates_and_sends_nothing(folder):
    member = folder.add()
    error = folder.run("sleep", "server", "sever", status=1).stderr
    assert '"sever"' in error and f"server (101), id {member.id}" in error
    assert member.requests == []


def test_all_goes_on_past_a_failure(folder):
    assert "No governed process" in folder.run("trim", "--all").stdout
    folder.add("bad", answer=lambda *_: r"failed it is \x1b[2J observing")
    folder.add("good")
    done = folder.run("trim", "--all", status=1)
    assert done.stdout == "good (102): trim\n"
    assert done.stderr == "bad (101): it is \\x1b[2J observing\n"


def test_a_pending_operation_is_followed_to_its_end(folder):
    answers = iter(["pending", "pending", "done spilled 8GiB"])
    member = folder.add(answer=lambda *_: next(answers))
    assert folder.run("sleep", "server").stdout == "server (101): spilled 8GiB\n"
    assert orders_to(member) == ["sleep", "progress sleep", "progress sleep"]


@pytest.mark.parametrize(
    ("answer", "told"),
    [("pending", "timed out while still under way"), (None, "timed out with no")],
)
def test_a_time_out_is_a_failure(folder, answer, told):
    folder.add(answer=lambda *_: answer)
    words = "wake", "server", "--timeout", "200ms"  # which a loaded machine may need to greet it
    eventually(lambda: told in folder.run(*words, status=1).stderr)


def test_nothing_is_sent_to_one_that_does_not_respond(folder):
    stopped = folder.add(answer=None)
    assert "not responding" in folder.run("sleep", "server", "--timeout=50ms", status=1).stderr
    assert [line.split()[3] for line in stopped.unread().splitlines()] == ["report"]


@pytest.mark.parametrize("answer", ["pending", None])
def test_a_death_ends_a_wait_that_has_no_time_out(folder, answer):
    member = folder.add(answer=lambda *_: answer)
    command = folder.start("sleep", "server", "--timeout=off")
    eventually(lambda: "sleep" in member.requests)
    member.die()
    assert command.wait(30) == 1
    assert command.stderr.read() == "server (101): the process ended before it answered\n"


@pytest.mark.parametrize(
    "words",
    [
        "server cache-limit=1G",
        "server CACHE_LIMIT=1G",
        "server VRAMGOV_CACHE_LIMIT=1G",
        "server --cache-limit 1G",
        "--cache-limit=1G server",
        "server cache-limit 1G",
        "--all cache_limit 1G",
    ],
)
def test_set_takes_what_people_type(folder, words):
    member = folder.add()
    folder.run("set", *words.split())
    assert orders_to(member) == ["set VRAMGOV_CACHE_LIMIT=1G"]


def test_set_sends_each_setting_even_after_a_refusal(folder):
    member = folder.add("log", answer=lambda _, text: "failed no" if "TRIM" in text else "done yes")
    done = folder.run("set", "log", "idle-trim=", "limit", "0=8G,1=50%", status=1)
    assert orders_to(member) == ["set VRAMGOV_IDLE_TRIM=", "set VRAMGOV_LIMIT=0=8G,1=50%"]
    assert (done.stdout, done.stderr) == ("log (101): yes\n", "log (101): no\n")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("set server reuse=off limit=lots", 'VRAMGOV_LIMIT="lots" is not valid'),
        ("set server reuse=off mode=observe", "VRAMGOV_MODE is read only at the start"),
        ("set server state-dir=/tmp", "VRAMGOV_STATE_DIR is read only at the start"),
        ("set server cache-limt=1G", "Did you mean cache-limit?"),
        ("set server cache-limit", "cache-limit needs a value"),
        ("set server name reuse=on", "name needs a value"),
        ("set server log-file=/" + "x" * 500, "too long"),
        ("set server log-file=/" + "\\" * 200, "too long"),
        ("set server other reuse=on", "one target"),
        ("set server", "needs a setting"),
        ("set cache-limit=1G", "needs a pid, a name or --all"),
        ("set cache-limit 1G", "needs a pid, a name or --all"),
        ("trim", "needs a pid, a name or --all"),
        ("trim --all server", "either --all or"),
        ("sleep server --timeout soon", '--timeout "soon" is not valid'),
        ("top --interval 0", '--interval "0" is not valid'),
        ("metrics --interval off", '--interval "off" is not valid'),
    ],
    ids=lambda text: text[:40],
)
def test_a_mistake_is_named_and_nothing_is_sent(folder, words, cause):
    member = folder.add()
    assert cause in folder.run(*words.split(), status=2).stderr
    assert member.requests == []
