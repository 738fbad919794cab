"""on_a_terminal.py COMMAND...: runs a full-screen program on a terminal, and copies what it draws to stderr."""

import ctypes
import fcntl
import os
import pty
import signal
import struct
import sys
import termios

pid, terminal = pty.fork()
if pid == 0:
    # It leads a session of its own, and would outlive this script.
    PR_SET_PDEATHSIG = 1
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
    os.execve(sys.argv[1], sys.argv[1:], os.environ | {"TERM": "xterm"})
while drawn := os.read(terminal, 65536):
    os.write(2, drawn)
