"""A state folder with hand-written reports, for what a real process would never or seldom say."""

import contextlib
import fcntl
import json
import os
import re
import subprocess
import threading
import time

from launch import BUILD, environment, launch

MIB, GIB = 1 << 20, 1 << 30
UNKNOWN = (1 << 64) - 1
CARD = "5c2f1a00112233445566778899aabbcc"
CARD_UUID = "GPU-5c2f1a00-1122-3344-5566-778899aabbcc"
OTHER_CARD = "f" * 32
HOSTILE = b'a"b\\c\nd\x1b[2J\xff\xc2\x9b'
LATE = r'not responding|"responding": false|vramgov_responding{.*} 0'


def ms_ago(seconds):
    return int((time.time() - seconds) * 1000)


def eventually(condition, bound=30):
    deadline = time.monotonic() + bound
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def stored(value):
    data = value if isinstance(value, bytes) else str(value).encode()
    return "".join(chr(c) if 32 <= c < 127 and c != 92 else f"\\x{c:02x}" for c in data)


def device(name=0, **fields):
    usual = {"uuid": "" if name == "host" else CARD, "capacity_bytes": 12 * GIB, "refusals": 0}
    return {"device": name, "live_bytes": 0, "cached_bytes": 0, "spilled_bytes": 0} | usual | fields


def agree(word, text):
    return f"done {word} {text}".strip()


class StandIn:
    """`answer` gets each request but `report`, and returns "WORD TEXT", or None for silence.
    With `answer=None` it reads nothing, like a stopped process."""

    def __init__(self, folder, identity, answer):
        self.id, self.folder, self.answer, self.requests = identity, folder, answer, []
        self.report = folder / f"{identity}.report"
        os.mkfifo(folder / f"{identity}.mailbox")
        self.mailbox = os.open(folder / f"{identity}.mailbox", os.O_RDWR)
        self.reader = threading.Thread(target=self.serve if answer else None)
        self.reader.start()

    def write(self, devices=None, warnings=(), **fields):
        pairs = [("vramgov-state", 1), *fields.items(), *(("warning", w) for w in warnings)]
        for each in [device()] if devices is None else devices:
            pairs += each.items()
        draft = self.report.with_suffix(".draft")
        draft.write_text("".join(f"{key} {stored(value)}\n" for key, value in pairs) + "end\n")
        draft.rename(self.report)

    def take_this_pid(self):
        fcntl.lockf(self.mailbox, fcntl.LOCK_EX)

    def serve(self):
        with open(self.mailbox, closefd=False) as lines:
            for line in iter(lines.readline, "\n"):
                _, sender, serial, word, text = line.rstrip("\n").split(" ", 4)
                self.requests.append(f"{word} {text}".strip())
                if answer := "done" if word == "report" else self.answer(word, text):
                    self.send(sender, f"1 {self.id} {serial} {answer}\n")

    def send(self, to, line):
        with contextlib.suppress(OSError):  # the command may have given up
            mailbox = os.open(self.folder / f"{to}.mailbox", os.O_WRONLY | os.O_NONBLOCK)
            with open(mailbox, "w") as stream:
                stream.write(line)

    def unread(self):
        os.set_blocking(self.mailbox, False)
        with contextlib.suppress(BlockingIOError):
            return os.read(self.mailbox, 1 << 16).decode()
        return ""

    def die(self):
        if self.mailbox is None:
            return
        if self.answer:
            os.write(self.mailbox, b"\n")
        self.reader.join()
        os.close(self.mailbox)
        self.mailbox = None


class StateFolder:
    def __init__(self, path):
        path.mkdir(mode=0o700)
        self.path, self.members, self.children = path, [], []
        self.variables = {"preload": None, "VRAMGOV_STATE_DIR": path, "LC_ALL": "C.UTF-8"}

    def add(self, name="server", answer=agree, **fields):
        number = len(self.members) + 1
        member = StandIn(self.path, f"{0xA000 + number:016x}", answer)
        self.members.append(member)
        member.write(**{"name": name, "pid": 100 + number} | fields)
        return member

    def run(self, *words, **more):
        """A view waits only 400 ms for answers, so on a loaded machine it may need another try."""

        def attempt():
            done = launch(BUILD / "vramgov", *words, **self.variables | more)
            all_answer = all(member.answer for member in self.members)
            return None if all_answer and re.search(LATE, done.stdout) else done

        return eventually(attempt)

    def spawn(self, command, variables=(), **streams):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        env = environment(**self.variables | dict(variables))
        child = subprocess.Popen(list(map(str, command)), env=env, text=True, **pipes | streams)
        self.children.append(child)
        return child

    def start(self, *words):
        return self.spawn([BUILD / "vramgov", *words])

    def status(self, *targets):
        return json.loads(self.run("status", "--json", *targets).stdout)

    def strangers(self):
        """The files that are no member's."""
        known = {member.id for member in self.members}
        return [each.name for each in self.path.iterdir() if each.stem not in known]

    def close(self):
        for child in self.children:
            with child:
                child.kill()
        for member in self.members:
            member.die()
