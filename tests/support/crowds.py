"""Drives programs/crowd.c, for its test and its benchmark."""

from subprocess import PIPE

from launch import program


class Crowd:
    def __init__(self, stage, count):
        self.stage = stage
        variables = {"VRAMGOV_RESIDENT_LIMIT": "16M", "VRAMGOV_LOG": "error"}
        command = program("crowd"), count
        self.parent = stage.spawn(command, variables, stdin=PIPE, stdout=PIPE, text=True)
        rows = [self.parent.stdout.readline().split() for _ in range(count)]
        self.survivors = {int(pid): int(used) for pid, role, used in rows if role == "survivor"}
        self.victims = {int(pid): role for pid, role, _ in rows if role != "survivor"}

    def kill_victims(self):
        self.parent.stdin.close()
        assert self.parent.stdout.readline() == "killed\n"

    def is_all_listed(self):
        """A writer may have stalled in its first report."""
        others = {pid for pid, role in self.victims.items() if role != "writer"}
        return self.stage.pids() >= others | set(self.survivors)

    def is_status_right(self):
        status = self.stage.status()
        found = sorted((each["pid"], each["live_bytes"], each["responding"]) for each in status)
        return found == sorted((pid, used, True) for pid, used in self.survivors.items())
