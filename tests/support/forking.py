"""A process of its own for one function. A fork costs far less than a new Python."""

import os
import pickle
import signal
import tempfile
import traceback

import pytest

SECONDS_FOR_A_HANG = 60


def outcome_of(function):
    try:
        return "returned", function()
    except pytest.skip.Exception as skip:
        return "skipped", skip.msg
    except BaseException:
        return "failed", traceback.format_exc()


def conclude(outcome, value):
    if outcome == "skipped":
        pytest.skip(value)
    if outcome == "failed":
        pytest.fail(value, pytrace=False)
    return value


def in_a_fork(function):
    """Returns what `function` returns. If it fails or skips, so does the caller."""
    with tempfile.TemporaryFile() as answer:
        if (child := os.fork()) == 0:
            try:
                signal.alarm(SECONDS_FOR_A_HANG)
                pickle.dump(outcome_of(function), answer)
                answer.flush()
            finally:
                os._exit(0)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            pytest.fail(f"the process ended with status {status}", pytrace=False)
        answer.seek(0)
        return conclude(*pickle.load(answer))
