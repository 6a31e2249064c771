"""An instruction's kind and width, as Intel's and Arm's manuals describe it."""

import pytest

from tvm_roofline_widget.measure.inside.instructions import classify

X86 = """
vfmadd231ps (%rax){1to16}, %zmm1, %zmm2 | fma 512
vfmadd213ss %xmm1, %xmm2, %xmm3 | fma 32
vpdpbusd %ymm1, %ymm2, %ymm3 | fma 256
vaddsd %xmm0, %xmm1, %xmm1 | arithmetic 64
vmaxps %xmm0, %xmm1, %xmm1 | arithmetic 128
vpminsd %xmm0, %xmm1, %xmm1 | arithmetic 128
vmulps 64(%rsp), %ymm1, %ymm1 | arithmetic 256
imull %ecx, %edx | arithmetic 32
vmovups (%rsi,%rax,4), %zmm0 | load 512
vmovss 4(%rdx), %xmm0 | load 32
vbroadcastss (%rdx), %ymm3 | load 256
vgatherdps (%rax,%zmm1,4), %zmm0 {%k1} | load 512
movzbl (%rax), %ecx | load 32
vmovups %ymm0, 32(%rdi) | store 256
vmovups %zmm0, (%rdi) {%k1} | store 512
vextractps $1, %xmm0, (%rdi) | store 32
vpextrw $1, %xmm0, (%rdi) | store 16
vmovaps %zmm7, 128(%rsp) | spill 512
vmovaps 128(%rsp), %zmm7 | spill 512
pushq %rbx | spill 64
vmovaps 128(%rsp,%rax), %zmm7 | load 512
vpermt2ps %zmm1, %zmm2, %zmm3 | shuffle 512
vbroadcastss %xmm0, %zmm1 | shuffle 512
vinsertps $16, (%rax), %xmm0, %xmm0 | shuffle 128
callq expf@PLT | call
addq $64, %rax | other
leaq (%rax,%rcx), %rdx | other
vmovaps %zmm0, %zmm1 | other
jne .LBB0_2 | other
"""
ARM = """
fmla v0.4s, v1.4s, v2.s[1] | fma 128
fmadd s0, s1, s2, s0 | fma 32
sdot v0.4s, v1.16b, v2.16b | fma 128
fadd v0.2s, v1.2s, v2.2s | arithmetic 64
fmul d0, d1, d2 | arithmetic 64
ldp q0, q1, [x8, #-32] | load 128
str s0, [x9, x10, lsl #2] | store 32
str q3, [sp, #48] | spill 128
zip1 v0.4s, v1.4s, v2.4s | shuffle 128
bl expf | call
add x8, x8, #16 | other
b.ne .LBB0_2 | other
"""


@pytest.mark.parametrize(
    ("triple", "table"), [("x86_64-pc-linux-gnu", X86), ("aarch64-linux-gnu", ARM)], ids=["x", "a"]
)
def test_kinds_and_widths(triple, table):
    expected = dict(line.split(" | ") for line in table.strip().splitlines())
    found = {text: " ".join(map(str, filter(None, classify(text, triple)))) for text in expected}
    assert found == expected


def test_an_unknown_cpu_gets_no_guess():
    assert classify("fmadd.s fa0, fa1, fa2, fa0", "riscv64-linux-gnu") == ("other", None)
