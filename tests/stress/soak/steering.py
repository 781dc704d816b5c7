"""What an operator does to a running server."""

import json
import re
import subprocess

from launch import BUILD, environment

# As `status` spells them. A server starts with the first of each, and returns to it to be measured.
CHOICES = {
    "CACHE_LIMIT": ("32MiB", "0B", "8MiB", "128MiB", "off"),
    "IDLE_TRIM": ("1s", "50ms", "300ms", "off"),
    "REUSE": ("on", "off"),
    "LIMIT": ("320MiB", "256MiB", "288MiB"),
    "RESIDENT_LIMIT": ("256MiB", "160MiB", "192MiB", "off"),
    "IDLE_SPILL": ("1h", "500ms", "2s", "off"),
    "KEEP_ALIVE": ("3s", "500ms", "forever", "off"),
    "HEARTBEAT": ("200ms", "50ms", "1s"),
    "KEEP_FREE": ("0B", "32MiB", "50%", "off"),
    "SPILL_LIMIT": ("512MiB", "640MiB"),
    "LOG": ("debug", "trace", "info"),
}
USUAL = {name: values[0] for name, values in CHOICES.items()}

# Why an order to a server that is at work may fail.
EXCUSES = "a stream is capturing", "the program is at work and has woken"


class Operator:
    def __init__(self, state_folder, name):
        self.name, self.settings, self.commands = name, dict(USUAL), 0
        self.environment = environment(preload=None, VRAMGOV_STATE_DIR=state_folder)

    def command(self, verb, *words):
        self.commands += 1
        whom = [] if verb == "metrics" else [self.name]
        command = BUILD / "vramgov", verb, *whom, *words
        done = subprocess.run(
            command, env=self.environment, capture_output=True, text=True, check=False
        )
        is_excused = done.returncode == 1 and any(each in done.stderr for each in EXCUSES)
        assert done.returncode == 0 or is_excused, f"{verb} {' '.join(words)}: {done.stderr}"
        return done.stdout

    def set(self, **settings):
        self.command("set", *(f"VRAMGOV_{name}={value}" for name, value in settings.items()))
        self.settings |= settings

    def status(self):
        [status] = json.loads(self.command("status", "--json"))
        return status

    def metrics_of_card(self):
        pattern = rf'^vramgov_(\w+)\{{(?=.*name="{self.name}").*device="0".*\}} (\d+)$'
        samples = re.findall(pattern, self.command("metrics"), re.MULTILINE)
        return {name: int(value) for name, value in samples}

    def do_something(self, generator):
        verb = generator.choice(["set"] * 5 + ["trim", "sleep", "wake", "status", "metrics"])
        if verb == "set":
            names = generator.sample(sorted(CHOICES), generator.randint(1, 3))
            self.set(**{name: generator.choice(CHOICES[name]) for name in names})
        else:
            self.command(verb)
