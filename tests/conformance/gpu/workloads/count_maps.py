"""Prints, as JSON, how many tensor maps each of PyTorch's products has the driver make. The library
that is preloaded must be the one with map_counter.c."""

import ctypes
import json

import tensor_map
import torch

# Rows, inner size and columns: a small batch through one layer, and a large square.
SHAPES = (64, 2048, 2048), (4096, 4096, 4096)


def maps_made_by(function, *arguments):
    counter = ctypes.c_ulong.in_dll(ctypes.CDLL(None), "tensor_maps_made")
    before = counter.value
    function(*arguments)
    torch.cuda.synchronize()
    return counter.value - before


def counts():
    for dtype in torch.float16, torch.bfloat16:
        for rows, inner, columns in SHAPES:
            shapes = (rows, inner), (columns, inner), (columns,)
            operands = [torch.ones(shape, dtype=dtype, device="cuda") for shape in shapes]
            for name, given in ("plain", operands[:2]), ("with a bias", operands):
                made = [maps_made_by(torch.nn.functional.linear, *given) for _ in range(2)]
                yield f"{dtype}, {rows} x {inner} x {columns}, {name}", made


block = torch.empty(4 * 2**20, dtype=torch.uint8, device="cuda")
control = maps_made_by(tensor_map.attempt_to_encode, tensor_map.room(), block.data_ptr())
print(json.dumps({"control": control, "products": dict(counts())}))
