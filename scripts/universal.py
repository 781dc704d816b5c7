"""Joins Mach-O files into a universal one, as Apple's lipo does. Their signatures stay valid.

universal.py OUTPUT SLICE...
"""

import struct
import sys
from pathlib import Path

FAT_MAGIC = 0xCAFEBABE
ALIGNMENT_BITS = 14  # the page of Apple silicon


def join(slices: list[bytes]) -> bytes:
    alignment = 1 << ALIGNMENT_BITS
    header, body = struct.pack(">II", FAT_MAGIC, len(slices)), b""
    for content in slices:
        body += bytes(-len(body) % alignment)
        cpu_type, cpu_subtype = struct.unpack_from("<II", content, 4)
        offset = alignment + len(body)
        header += struct.pack(">5I", cpu_type, cpu_subtype, offset, len(content), ALIGNMENT_BITS)
        body += content
    return header.ljust(alignment, b"\0") + body


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    Path(sys.argv[1]).write_bytes(join([Path(name).read_bytes() for name in sys.argv[2:]]))
