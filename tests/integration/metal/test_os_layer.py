"""On a Mac these are real. On Linux the pipe follows a model of Darwin's rule."""

import metal
from launch import launch


def test_a_broken_pipe_does_not_kill_a_threaded_program():
    launch(metal.BUILT / "os_layer", "sigpipe", preload=None)


def test_an_exception_from_a_framework_is_caught():
    launch(metal.BUILT / "os_layer", "exception", preload=None)
