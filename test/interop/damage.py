"""Damages each file of a save in turn, and asks ckptop which of the copies can be resumed."""

import json
import os
import shutil
import subprocess

from harness import COMMAND


def remove(file):
    file.unlink()


def cut_short(file):
    os.truncate(file, file.stat().st_size // 2)


def damaged_copies(save, home):
    """For each file and each kind of damage, the save in a copy of its run."""
    files = sorted(path for path in [save, *save.rglob("*")] if path.is_file())
    copies = {}
    for file in files:
        for damage in (remove, cut_short):
            run = shutil.copytree(save.parent, home / str(len(copies)))
            name = file.relative_to(save.parent)
            damage(run / name)
            copies[f"{damage.__name__} {name}"] = run / save.name
    return copies


def offered(save, home):
    """The whole save, and those of its damaged copies that ckptop calls ok and resumable."""
    saves = {"whole": save, **damaged_copies(save, home)}
    command = [*COMMAND, "verify", "--json", "--jobs", "1", *saves.values()]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    verdicts = dict(zip(saves, map(json.loads, lines), strict=True))
    accepted = {label: saves[label] for label in saves if verdicts[label].get("resumable")}

    assert "whole" in accepted, verdicts["whole"]
    assert verdicts["whole"]["unchecked"] == []
    assert all(verdicts[label]["status"] == "ok" for label in accepted)
    return accepted
