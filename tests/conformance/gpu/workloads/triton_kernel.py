"""A Triton kernel, which Triton's own launcher gives to the driver."""

import torch
import triton
import triton.language as tl

BLOCK = 1024


@triton.jit
def square(source, target, count, block: tl.constexpr):
    places = tl.program_id(0) * block + tl.arange(0, block)
    values = tl.load(source + places, mask=places < count)
    tl.store(target + places, values * values, mask=places < count)


def squares(source):
    target = torch.zeros_like(source)
    square[(triton.cdiv(len(source), BLOCK),)](source, target, len(source), block=BLOCK)
    return target
