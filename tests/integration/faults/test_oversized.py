"""A huge value is refused in a few short lines, which keep the reason."""

import pytest
from launch import BUILD, launch

HUGE = "9" * 100_000  # Linux takes 128 KiB for one variable or argument


def assert_is_brief(said, reason):
    assert reason in said
    assert max(map(len, said.splitlines())) < 1200
    assert len(said) < 3000


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("VRAMGOV_LIMIT", HUGE, '..." is too long, at 100000 bytes: expected'),
        ("VRAMGOV_" + HUGE, "1G", '..." is not a setting'),
    ],
    ids=["value", "name"],
)
def test_a_huge_variable_is_refused(name, value, reason):
    assert_is_brief(launch("true", status=2, VRAMGOV_STRICT="on", **{name: value}).stderr, reason)
    done = launch(BUILD / "vramgov", "run", "true", preload=None, status=2, **{name: value})
    assert_is_brief(done.stderr, reason)


@pytest.mark.parametrize(
    ("words", "status", "reason"),
    [
        ("run --limit {} true", 2, "is too long, at 100000 bytes: expected"),
        ("run --{} true", 2, "--help"),
        ("run ./{}", 126, "File name too long"),
        ("doctor -- ./{}", 1, "File name too long"),
        ("set server name={}", 2, "too long to send"),
        ("trim x{}", 1, "There is none in"),
    ],
)
def test_a_huge_argument_is_refused(words, status, reason):
    done = launch(BUILD / "vramgov", *words.format(HUGE).split(), preload=None, status=status)
    assert_is_brief(done.stdout + done.stderr, reason)
