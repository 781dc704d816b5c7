"""The instructions that the simulator runs give a GPU's results."""

import struct
from ctypes import c_uint64

import gpu
import pytest
from gpu import call, new
from kernels import Kernel

pytestmark = pytest.mark.forked()

# %x, %w and %h are the 64, 32 and 16 low bits of the operands 1 and 2. %x0 or %w0 is the result.
# %out points to a word that holds operand 1.
TEMPLATE = """.version 7.0
.target sm_70
.address_size 64
.visible .entry compute(.param .u64 out, .param .u64 first, .param .u64 second) {
    .reg .pred %p; .reg .b16 %h<3>; .reg .b32 %w<3>; .reg .b64 %x<3>, %out;
    ld.param.u64 %out, [out]; ld.param.u64 %x1, [first]; ld.param.u64 %x2, [second];
    cvta.to.global.u64 %out, %out; st.global.u64 [%out], %x1;
    cvt.u32.u64 %w1, %x1; cvt.u32.u64 %w2, %x2; cvt.u16.u64 %h2, %x2;
    mov.b32 %w0, 0; mov.b64 %x0, 0; /* the other one stays zero */
    CODE;
    cvt.u64.u32 %x1, %w0; or.b64 %x0, %x0, %x1; st.global.u64 [%out+8], %x0;
}"""
IF = "; @%p mov.u32 %w0, 1"
RELOAD = "; ld.global.u64 %x0, [%out]"
CASES = [
    ("add.u32 %w0, %w1, -3", 2, 0, 2**32 - 1),
    ("sub.s64 %x0, %x1, %x2", 2, 5, -3),
    ("mul.lo.u32 %w0, %w1, %w2", 2**31 + 3, 2, 6),
    ("mul.wide.u32 %x0, %w1, %w2", -1, 2, 2**33 - 2),
    ("mul.wide.s32 %x0, %w1, %w2", -1, 2, -2),
    ("mad.wide.s32 %x0, %w1, 4, %x2", -1, 2**40, 2**40 - 4),
    ("and.b32 %w0, %w1, 0xF0", 0x3C, 0, 0x30),
    ("xor.b64 %x0, %x1, %x2", 6, 3, 5),
    ("shl.b32 %w0, %w1, %w2", 3, 31, 2**31),
    ("shl.b64 %x0, %x1, %w2", 1, 64, 0),
    ("shr.u32 %w0, %w1, %w2", -1, 28, 15),
    ("shr.s32 %w0, %w1, %w2", -32, 99, 2**32 - 1),
    ("cvt.s64.s32 %x0, %w1", 2**32 - 2, 0, -2),
    ("setp.lt.s32 %p, %w1, %w2" + IF, -1, 1, 1),
    ("setp.lt.u32 %p, %w1, %w2" + IF, -1, 1, 0),
    ("setp.le.u64 %p, %x1, %x2" + IF, 4, 4, 1),
    ("setp.gt.s64 %p, %x1, %x2" + IF, 4, 4, 0),
    ("setp.eq.b32 %p, %w1, %w2" + IF, 2**32 + 1, 1, 1),
    ("ld.global.s8 %w0, [%out+1]", 0x8000, 0, 2**32 - 128),
    ("atom.global.exch.b32 %w2, [%out+4], %w2" + RELOAD, 1, 2, 2**33 + 1),
    ("atom.global.cas.b64 %x2, [%out], 5, %x2" + RELOAD, 4, 9, 4),
    ("atom.global.add.u32 %w0, [%out], %w2", 4, 9, 4),
    ("red.global.add.noftz.f16 [%out], %h2" + RELOAD, 0x6801, 0x3C00, 0x6802),  # a tie, to even
    ("red.global.add.noftz.f16 [%out], %h2" + RELOAD, 0x3C00, 0xC000, 0xBC00),
]


def compute(code, first, second, out):
    module = new("cuModuleLoadData", TEMPLATE.replace("CODE", code).encode())
    call("cuMemsetD8_v2", out, 0xEE, 16)
    Kernel(new("cuModuleGetFunction", module, b"compute"), [c_uint64] * 3)(out, first, second)
    return struct.unpack("q", gpu.read(out + 8, 8))[0]


def test_each_instruction_at_the_edges_of_its_type():
    gpu.use_primary_context()
    out = gpu.allocate(16)
    assert [(*case[:3], compute(*case[:3], out)) for case in CASES] == CASES
