"""Goes through the app's reshard wizard in tmux with its defaults, and reads what it then says."""

import json
import os
import re
import shlex
import subprocess
import tempfile
import time
from dataclasses import dataclass

from harness import COMMAND

READY = "Nothing is needed first"


@dataclass
class Instructions:
    world_size: int
    flags: list[str]
    python: str
    deepspeed_config: dict


def run_wizard(run, save):
    """`save` is the name of the run's newest save."""
    # A save that has only just appeared may count as being written for a while.
    for path in [run, *run.rglob("*")]:
        os.utime(path, (time.time() - 3600,) * 2)

    with tempfile.TemporaryDirectory() as home:
        terminal = _Terminal(f"{home}/socket")
        terminal.tmux("start-server", ";", "set", "-g", "set-clipboard", "on", ";", *_session(run))
        try:
            terminal.shows(rf"{save} .*✔ ok")
            terminal.press("s")
            screen = terminal.shows(f"{READY}|Not ready")
            if READY not in screen:
                terminal.press(*["Enter"] * 4)
                screen = terminal.shows(READY)
            terminal.press("C-f")
            terminal.shows("clipboard")
            copied = terminal.tmux("show-buffer")
        finally:
            terminal.tmux("kill-server")

    flags, python = _section(screen, "Flags"), _section(screen, "In Python")
    assert copied == (flags or python)
    size = int(re.search(r"resumes from .* on (\d+) rank", screen)[1])
    config = json.loads(_section(screen, "In the DeepSpeed config") or "{}")
    return Instructions(size, shlex.split(flags), python, config)


def _session(run):
    # It is wide enough that no line wraps.
    app = [*COMMAND, str(run), "--memory-floor", "0"]
    return ["new-session", "-d", "-x", "400", "-y", "50", *app]


def _section(screen, heading):
    """The indented lines below a heading."""
    found = re.search(rf"^│ {heading} +│\n((?:│   \S.*\n)+)", screen, re.MULTILINE)
    return "\n".join(line.strip("│ ") for line in found[1].splitlines()) if found else ""


class _Terminal:
    def __init__(self, socket):
        self.socket = socket

    def tmux(self, *words):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self.socket, *words]
        environment = {**os.environ, "LC_ALL": "C.UTF-8"}
        return subprocess.check_output(command, text=True, env=environment)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def shows(self, pattern):
        deadline = time.monotonic() + 180
        while not re.search(pattern, screen := self.tmux("capture-pane", "-p")):
            assert time.monotonic() < deadline, f"Wanted {pattern}, but the screen was:\n{screen}"
            time.sleep(0.1)
        return screen
