"""One of three ranks. Rank 1 sleeps for ever where the others enter an all-reduce."""

import ctypes
import os
import time

import standin

STUCK = 1
KERNEL = ctypes.c_char_p(b"ncclDevKernel")


def all_reduce(manner):
    standin.library.standin_enter_nccl(b"ncclAllReduce", 8)
    standin.library.standin_launch(KERNEL, manner)
    standin.library.standin_leave_nccl(b"ncclAllReduce", 8)


def load_for_ever():
    time.sleep(1000)  # sleeps


standin.start()
standin.library.standin_enter_nccl(b"ncclCommInitRankConfig", 7)
standin.library.standin_leave_nccl(b"ncclCommInitRankConfig", 7)
all_reduce(0)
if os.environ["RANK"] == "1":
    load_for_ever()
all_reduce(STUCK)
time.sleep(1000)
