"""Times one command and prints JSON: measure.py '{"command": [...], "reads": [...], ...}'.

Node cannot read a child's peak memory or drop a file from the page cache. A child's peak starts
from its parent's size, so this script imports little.
"""

import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path


def measure(command, reads=(), cold=False, writes=False, open_files=None):
    os.sync()
    for file in _files(reads):
        _evict(file) if cold else _warm(file)
    if open_files:
        resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, open_files))

    dirty = [_dirty_bytes()]
    threading.Thread(target=_sample_dirty, args=(dirty,), daemon=True).start()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        started_at, start = time.time(), time.perf_counter()
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        if writes:
            os.sync()
        seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read()

    imported = re.search(r"imported at ([\d.]+)", output)
    return {
        "status": os.waitstatus_to_exitcode(status),
        "output": output if len(output) < 3000 else f"{output[:1000]} ... {output[-2000:]}",
        "seconds": seconds,
        "cpu": usage.ru_utime + usage.ru_stime,
        "imports": float(imported[1]) - started_at if imported else None,
        "rss": usage.ru_maxrss * 1024,
        "dirty": max(dirty) - dirty[0],
    }


def _files(directories):
    return [path for each in directories for path in Path(each).rglob("*") if path.is_file()]


def _warm(file):
    buffer = bytearray(1 << 20)
    with file.open("rb", buffering=0) as stream:
        while stream.readinto(buffer):
            pass


def _evict(file):
    with file.open("rb") as stream:
        os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _sample_dirty(samples):
    while True:
        time.sleep(0.05)
        samples.append(_dirty_bytes())


def _dirty_bytes():
    return 1024 * int(re.search(r"Dirty:\s*(\d+)", Path("/proc/meminfo").read_text())[1])


if __name__ == "__main__":
    print(json.dumps(measure(**json.loads(sys.argv[1]))))
