"""Whatever a page names must exist."""

import functools
import re

import pytest
from launch import ROOT, launch

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FOLDERS = [
    "base",
    "cli",
    "config",
    "docs",
    "examples",
    "make",
    "os",
    "packaging",
    "policy",
    "scripts",
    "shim",
    "state",
    "tests",
]
NVIDIAS = {"cuda.h"}
AS_TYPED = {"cwd": ROOT, "preload": None, "MAKEFLAGS": ""}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@functools.cache
def files():
    return [path for folder in FOLDERS for path in (ROOT / folder).rglob("*") if path.is_file()]


def read_all(paths):
    return "\n".join(path.read_text(errors="replace") for path in paths)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https:)(.*?)\)", page.read_text())
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(docs/(\w+\.md)\)", PAGES[0].read_text()))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")}


@each_page
def test_files_exist(page):
    text = page.read_text()
    paths = re.findall(rf"(?<![\w/.-])(?:{'|'.join(FOLDERS)})/[\w./-]*[\w/]", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []
    ends = set(re.findall(r"`([\w/]+\.(?:c|h|S|def|py|mk|ptx))`", text)) - NVIDIAS
    assert [end for end in ends if not any(path.match(end) for path in files())] == []


def test_the_pages_that_the_code_names_exist():
    sources = [path for path in files() if path.suffix in {".c", ".h", ".py", ".mk"}]
    named = set(re.findall(r"\bdocs/\w+\.md", read_all(sources)))
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_make_has_every_target_that_is_named():
    named = set(re.findall(r"(?:`|^    )make ([a-z][a-z-]*)(?![\w/])", read_all(PAGES), re.M))
    rules = launch("make", "--print-data-base", "--dry-run", "clean", **AS_TYPED).stdout
    assert named
    assert named <= set(" ".join(re.findall(r"^\.PHONY:(.*)", rules, re.M)).split())


def test_every_variable_that_is_named_is_read():
    named = set(re.findall(r"\b(?:CUDASIM|METALSIM|MLXSIM|VRAMGOV)_[A-Z_0-9]+", read_all(PAGES)))
    settings = re.findall(r'\{PREFIX "(\w+)"', (ROOT / "config/settings.c").read_text())
    simulator = read_all(path for path in files() if ROOT / "tests/sim" in path.parents)
    assert named
    assert named <= {f"VRAMGOV_{name}" for name in settings} | set(re.findall(r"\w+", simulator))
