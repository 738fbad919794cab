"""stranger.py PID: as another user, tries the rings and the two sockets of the gputap with this pid."""

import os
import re
import socket
import sys
from pathlib import Path

pid = sys.argv[1]
job = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[-1]
for path in (f"/proc/{process}/{part}" for process in (pid, job) for part in ("mem", "map_files", "fd", "environ")):
    try:
        os.listdir(path) if os.path.isdir(path) else os.open(path, os.O_RDONLY)
    except PermissionError:
        continue
    sys.exit(f"{path} opens")

sockets = Path("/proc/net/unix").read_text()
for pattern, words in ((rf"@(gputap/{pid}/\S+)", b"0 0 job"), (rf"@(gputap-control/\d+/{pid}/\S+)", b"pause\n")):
    with socket.socket(socket.AF_UNIX) as peer:
        peer.connect("\0" + re.search(pattern, sockets)[1])
        try:
            socket.send_fds(peer, [words], [os.memfd_create("ring")])
            assert peer.recv(100) == b""
        except (BrokenPipeError, ConnectionResetError):
            pass
