"""source_lines.py cubin|amd OUT: compiles programs/lines.c to OUT, and prints what the vendor's disassembler says.

That is a line for each instruction: its function, its offset, and its file and line or `-`.
"""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

kind, out, *flags = sys.argv[1:]
source = Path(__file__).resolve().parents[1] / "programs/lines.c"
if kind == "cubin":
    cuda = Path(os.environ["GPUTAP_NVIDIA"], "cuda13/nvidia/cu13")
    for builtins in cuda.glob("lib/libnvrtc-builtins.so.*"):
        ctypes.CDLL(builtins)
    nvrtc, program, size = ctypes.CDLL(cuda / "lib/libnvrtc.so.13"), ctypes.c_void_p(), ctypes.c_size_t()
    options = [option.encode() for option in ["-arch=sm_90", f"-I{source.parent}", *flags]]
    assert not nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), bytes(source), 0, None, None)
    assert not nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    assert not nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
    assert not nvrtc.nvrtcGetCUBIN(program, cubin := ctypes.create_string_buffer(size.value))
    Path(out).write_bytes(cubin.raw)
    command = [cuda / "bin/nvdisasm", "-c", "-g", out]
    patterns = r"^\.text\.(\S+):", r'//## File "(.*?)", line (\d+)', r"^\s+/\*([0-9a-f]+)\*/"
else:
    target = ["-target", "amdgcn-amd-amdhsa", "-mcpu=gfx942", "-nogpulib", "-O2", "-fuse-ld=lld", "-xcl"]
    subprocess.run(
        ["clang-22", *target, *flags, source.name, "-o", Path(out).absolute()], cwd=source.parent, check=True
    )
    command = ["llvm-objdump-22", "-d", "-l", out]
    patterns = r"^[0-9a-f]+ <(\S+)>:", r"^; (.*):(\d+)$", r"// ([0-9A-F]{12}):"

instructions = []
for line in subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines():
    if found := re.search(patterns[0], line):
        function, place = found[1], "-"
    elif found := re.search(patterns[1], line):
        place = f"{found[1]}:{found[2]}"
    elif found := re.search(patterns[2], line):
        instructions.append((function, int(found[1], 16), place))
if kind == "amd":
    # Where DWARF says that an instruction has no line, llvm-objdump lets the last one stand.
    command = ["llvm-addr2line-22", "-e", out, *(hex(offset) for _, offset, _ in instructions)]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    instructions = [(*it[:2], "-") if line.endswith(":0") else it for it, line in zip(instructions, said, strict=True)]
for instruction in instructions:
    print(*instruction)
