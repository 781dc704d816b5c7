import contextlib

import pytest
from state_folder import StateFolder


@pytest.fixture
def folder(tmp_path):
    with contextlib.closing(StateFolder(tmp_path / "state")) as made:
        yield made
