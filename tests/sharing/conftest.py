import sys

import pytest
from launch import ROOT
from tenancy import CARD, Card

PROGRAM = sys.executable, "-S", ROOT / "tests/sharing/programs/tenant.py"
FOLDERS = ROOT / "tests/support", ROOT / "tests/ledger"


@pytest.fixture
def card(tmp_path):
    with Card(tmp_path, CARD, PROGRAM, FOLDERS) as card:
        yield card
