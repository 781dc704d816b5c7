import sys

import pytest
from launch import ROOT
from tenancy import CARD, Card

PROGRAM = sys.executable, "-S", ROOT / "tests/integration/sharing/programs/tenant.py"
FOLDERS = [ROOT / "tests/support"]


@pytest.fixture
def card(tmp_path):
    with Card(tmp_path, CARD, PROGRAM, FOLDERS) as card:
        yield card
