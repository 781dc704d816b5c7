import re

from launch import ROOT


def test_every_test_that_the_table_names_exists():
    """A name with no file before it is in the file that was named last."""
    cited = re.findall(r"`([\w/.]*)::(\w+)`", (ROOT / "docs/faults.md").read_text())
    assert cited
    path = None
    for file, name in cited:
        path = file or path
        source = (ROOT / path).read_text()
        assert re.search(rf"^(def {name}\(|TEST\({name}\))", source, re.M), f"{path}::{name}"
