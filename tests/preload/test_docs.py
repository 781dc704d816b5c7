import re

from launch import ROOT


def test_the_reference_lists_each_setting_with_its_default():
    table = re.findall(r'\{PREFIX "(\w+)", "(.*?)"', (ROOT / "policy/settings.c").read_text())
    page = (ROOT / "docs/settings.md").read_text()
    documented = re.findall(r"^\| `VRAMGOV_(\w+)` \| (?:`(.*?)`)?", page, re.M)
    assert table
    assert documented == table
