"""What every subcommand shares: help, the manual, and mistakes in the command line."""

import functools
import re

import pytest
from commands import COMMAND, vramgov
from launch import ROOT, launch


@functools.cache
def pages():
    names = re.findall(r"^  ([a-z]+)  ", vramgov("--help").stdout, re.M)
    assert {"run", "status", "doctor", "completion", "help"} <= set(names)
    return {name: vramgov(name, "--help").stdout for name in names}


def flags_in(page):
    return set(re.findall(r"^  (--[a-z-]+)", page, re.M))


def test_the_version_is_the_librarys():
    version = re.search(r'"(.*)"', (ROOT / "base/version.h").read_text())[1]
    assert vramgov("--version").stdout == f"vramgov {version}\n"


def test_every_way_to_ask_for_help_agrees():
    general = vramgov("--help").stdout
    assert vramgov("-h").stdout == vramgov("help").stdout == vramgov(status=2).stderr == general
    for name, page in pages().items():
        assert page.startswith(f"Usage: vramgov {name}")
        assert vramgov("help", name).stdout == vramgov(name, "-h").stdout == page


def test_help_fits_80_columns():
    for page in vramgov("--help").stdout, *pages().values():
        assert max(map(len, page.splitlines())) <= 80


def test_the_manual_has_each_subcommand_with_its_flags():
    source = (ROOT / "cli/vramgov.1").read_text().replace("Fl -", "--")
    sections = dict(re.findall(r"^\.S[hs] (.*)\n((?:(?!\.S[hs] ).*\n)*)", source, re.M))
    for name, page in pages().items():
        (text,) = (text for title, text in sections.items() if name in title.split(", "))
        text += sections["SETTINGS"] if "SETTINGS" in text else ""
        assert flags_in(page) - set(re.findall(r"--[a-z-]+", text)) == set(), name


def test_the_manual_has_the_defaults_of_the_help():
    in_help = re.findall(r"^  --([a-z-]+)(?:.|\n {3})* \[(\S+)\]$", pages()["run"], re.M)
    in_manual = re.findall(r"Fl -(\S+) .* Bq (\S+)", (ROOT / "cli/vramgov.1").read_text())
    assert len(in_help) > 15
    assert in_manual == in_help


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("stauts", "Did you mean status?"),
        ("python server.py", "use vramgov run"),
        ("help docter", "Did you mean doctor?"),
        ("help __probe", "own use"),
        ("version", "Did you mean --version?"),
        ("-V", "Did you mean --version?"),
        ("--verison", "Did you mean --version?"),
        ("--limit 8G run true", "must come before --limit"),
        ("run --cache_limit=1G true", "no flag --cache_limit. Did you mean --cache-limit?"),
        ("run --cache 1G true", "Did you mean --cache-limit?"),
        ("run -limit 1G true", "Did you mean --limit?"),
        ("run -x true", "no flag -x\n"),
        ("run --limit", "--limit needs a value"),
        ("run --limit= true", "--limit needs a value"),
        ("run --name -- true", "--name needs a value"),
        ("run --host=yes true", "--host takes no value"),
        ("run --limit 8G", "needs a program"),
        ("completion", "needs a shell"),
        ("completion csh", 'no script for "csh"'),
        ("completion bash zsh", 'did not expect "zsh"'),
        ("doctor 1 2", "one pid"),
        ("doctor 99999999999", "too large"),
        ("doctor --limit 8G 1", "not for a running process"),
        ("doctor --timeout soon", '--timeout "soon" is not valid'),
        ("\x1b[2J", '"\\x1b[2J" is not a command'),
    ],
)
def test_a_mistake_is_named(line, complaint):
    done = vramgov(*line.split(), status=2)
    assert done.stdout == ""
    assert done.stderr.startswith("vramgov: ")
    assert complaint in done.stderr


@pytest.mark.parametrize("line", ["--version", "--help", "run --help", "completion zsh", "doctor"])
def test_lost_output_is_a_failure(line):
    done = launch("sh", "-c", f'"$0" {line} >/dev/full', COMMAND, preload=None, status=1)
    assert "cannot write to standard output" in done.stderr
