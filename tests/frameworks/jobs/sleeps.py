"""Opens ranges and uses no GPU. It sleeps at the lines that end in `# sleeps`, and with an argument cannot be read."""

import ctypes
import sys
import time

import standin

PR_SET_DUMPABLE = 4


def größe_測定():
    for _ in range(2):
        time.sleep(0.15)  # sleeps
        yield


def jumps_back():
    count = 0
    while count < 2:
        if count:
            time.sleep(0.3)  # sleeps
        count += 1


if sys.argv[1:]:
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0)
exec(compile("def far():\n    pass" + "\n" * 700 + "    time.sleep(0.3)", "far.py", "exec"))
standin.library.standin_start_process()
for step in range(8):
    standin.library.standin_push(b"step")
    time.sleep(0.02)
    if step == 6:
        list(größe_測定())
        jumps_back()
        far()  # noqa: F821
    standin.library.standin_pop()
