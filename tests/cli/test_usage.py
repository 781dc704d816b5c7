"""What every subcommand shares: help, the version, and mistakes in the command line."""

from launch import BUILD, launch


def test_the_version_is_shown():
    assert launch(BUILD / "vramgov", "--version", preload=None).stdout.startswith("vramgov ")
