"""With a folder, checks what a run of this script without one has left there."""

import sys

import gputap

if len(sys.argv) == 1:

    @gputap.range("décor\ud800")
    def work():
        with gputap.range("inner"):
            return 1

    for _ in range(3):
        with gputap.step():
            assert work() == 1
    gputap.pause()
    work()
    gputap.resume()
    for _ in range(3):
        gputap.step()
    assert "pyarrow" not in sys.modules
else:
    tables = gputap.load(sys.argv[1], job="007")
    names = tables["markers"].sort_by("start_ns")["name"].to_pylist()
    assert names == ["step", "décor?", "inner"] * 3 + ["gputap.pause", "gputap.resume"] + ["step"] * 3, names
    steps = tables["steps"].sort_by("step").to_pylist()
    assert [(it["job"], it["duration_ns"] is not None) for it in steps] == [("007", True)] * 5 + [("007", False)]
    assert "hangs" in tables and tables["kernels"].num_rows == 0
    assert gputap.load(sys.argv[1])["kernels"].select(["name", "unfinished"]).num_rows > 1
