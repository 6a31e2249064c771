"""Stand-ins for the dot-product instructions that this CPU may lack."""

import re
import subprocess
from dataclasses import replace

import numpy as np
import tvm
from tvm.target import Target
from tvm_ffi import libinfo

from tvm_roofline_widget.core.work import bits_of
from tvm_roofline_widget.measure.machine import instructions
from tvm_roofline_widget.optimizer.rules.cpu import Cpu

ARM = ("i8mm", "dotprod", "bf16")


def name_of(dot):
    return f"{dot.feature} {dot.name}"


def target_with(dot):
    """The least CPU that has the instruction."""
    triple = "aarch64-linux-gnu" if dot.feature in ARM else "x86_64-linux-gnu"
    return Target({"kind": "llvm", "mtriple": triple, "mattr": [f"+{dot.feature}"]})


def cpu_with_only(dot, monkeypatch):
    monkeypatch.setattr(instructions, "DOT_INSTRUCTIONS", [dot])
    return replace(Cpu.of(target_with(dot), 2), features=frozenset([dot.feature]))


def emulated(dot):
    """The row, with its microkernel in portable LLVM IR, as the CPUs' manuals define it."""
    lanes, bits, floats = dot.bits // 32, bits_of(dot.right), dot.right == "bfloat16"
    words, lines = f"<{lanes} x i32>", []
    sums, total = f"<{lanes} x float>" if floats else words, "%sums"
    for n in range(32 // bits):
        for side, dtype in (("left", dot.left), ("right", dot.right)):
            up, own = f"%{side}.up{n}", f"%{side}{n}"
            lines.append(f"{up} = shl {words} %{side}, splat (i32 {32 - bits * (n + 1)})")
            if floats:
                lines.append(f"{own}.bits = and {words} {up}, splat (i32 -65536)")
                lines.append(f"{own} = bitcast {words} {own}.bits to {sums}")
            else:
                shift = "lshr" if dtype == "uint8" else "ashr"
                lines.append(f"{own} = {shift} {words} {up}, splat (i32 {32 - bits})")
        kind, new = "f" * floats, "%result" if n == 32 // bits - 1 else f"%total{n}"
        lines.append(f"%product{n} = {kind}mul {sums} %left{n}, %right{n}")
        lines.append(f"{new} = {kind}add {sums} {total}, %product{n}")
        total = new
    return dot._replace(microkernel="\n".join(lines))


_HARNESS = """
#include <stdio.h>
#include <stdlib.h>
#include <tvm/ffi/c_api.h>
typedef struct { void* sync; int tasks; } Group;
extern int __tvm_ffi_kernel(void*, TVMFFIAny*, int, TVMFFIAny*);
static int launch(int (*body)(int, Group*, void*), void* data, int tasks) {
  Group group = {0, 1};
  return body(0, &group, data);
}
static void* allocate(int kind, int id, uint64_t size, int code, int bits) {
  return aligned_alloc(64, size + 64 - size % 64);
}
static int release(int kind, int id, void* data) { return 0; }
void *__TVMBackendParallelLaunch = launch, *__TVMBackendAllocWorkspace = allocate;
void* __TVMBackendFreeWorkspace = release;
void TVMFFIErrorSetRaisedFromCStrParts(const char* kind, const char** parts, int32_t count) {}
int main(void) {
  TVMFFIAny arguments[8] = {0}, result = {0};
  int count = 0;
  void* data;
  size_t size;
#define TENSOR(BYTES, CODE, BITS, RANK, SHAPE, STRIDES) \\
  size = BYTES; \\
  if (fread(data = allocate(0, 0, size, 0, 0), 1, size, stdin) != size) return 2; \\
  arguments[count].type_index = kTVMFFIDLTensorPtr; \\
  arguments[count++].v_ptr = &(DLTensor){data, {kDLCPU, 0}, RANK, {CODE, BITS, 1}, SHAPE, STRIDES};
  TENSORS
  return __tvm_ffi_kernel(0, arguments, count, &result) || fwrite(data, 1, size, stdout) != size;
}
"""


def run_on_arm(func, target, arrays, folder):
    """The kernel's last argument, after a run under QEMU."""

    def numbers(values):
        return f"((int64_t[]){{{', '.join(map(str, values))}}})"

    def tensor(array):
        dtype, strides = tvm.DataType(array.dtype.name), np.divide(array.strides, array.itemsize)
        layout = array.ndim, numbers(array.shape), numbers(strides.astype(int))
        return (
            f"TENSOR({', '.join(map(str, (array.nbytes, dtype.type_code, dtype.bits, *layout)))})"
        )

    library = tvm.tirx.build(func.with_attr("global_symbol", "kernel"), target)
    library.write_to_file(str(folder / "kernel.o"))
    (folder / "main.c").write_text(re.sub("TENSORS", " ".join(map(tensor, arrays)), _HARNESS))
    includes = [
        f"-I{path}" for path in (libinfo.find_include_path(), libinfo.find_dlpack_include_path())
    ]
    link = ["aarch64-linux-gnu-gcc", "-static", *includes, "main.c", "kernel.o", "-o", "run"]
    subprocess.run(link, cwd=folder, check=True)
    given = b"".join(array.tobytes() for array in arrays)
    command = ["qemu-aarch64", "-cpu", "max", folder / "run"]
    output = subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True, timeout=60)
    return np.frombuffer(output.stdout, arrays[-1].dtype).reshape(arrays[-1].shape)
