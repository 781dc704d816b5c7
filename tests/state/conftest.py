import contextlib

import pytest
from puppets import Stage


@pytest.fixture
def stage(tmp_path):
    with contextlib.closing(Stage(tmp_path)) as made:
        yield made
