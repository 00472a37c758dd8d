"""Work around a missing library name in TensorRT-RTX's wheel.

Its ONNX parser aborts the process at a plugin node unless `libtensorrt_rtx.so` can be loaded, and
the wheel has only `libtensorrt_rtx.so.1`. So we load an empty library that has the first name and
depends on the second, through which the dynamic loader finds the real symbols.
"""

import ctypes
import struct
import sys
import tempfile
from functools import cache
from pathlib import Path

_ALIAS, _REAL = b"libtensorrt_rtx.so", b"libtensorrt_rtx.so.1"
_ET_DYN, _PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK, _READ_WRITE = 3, 1, 2, 0x6474E551, 6
_DT_NULL, _DT_NEEDED, _DT_HASH, _DT_STRTAB, _DT_SYMTAB = 0, 1, 4, 5, 6
_DT_STRSZ, _DT_SYMENT, _DT_SONAME = 10, 11, 14


@cache
def load_rtx_library_alias() -> ctypes.CDLL | None:
    if sys.platform != "linux":
        return None
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(_empty_library())
        file.flush()
        return ctypes.CDLL(file.name)


def _empty_library() -> bytes:
    """Return a minimal ELF shared library, for the processor that Python runs on."""
    with Path("/proc/self/exe").open("rb") as python:
        identity, machine = struct.unpack("<16s2xH", python.read(20))
    symbols = bytes(24)
    hash_table = struct.pack("<4I", 1, 1, 0, 0)
    strings = b"\0".join([b"", _ALIAS, _REAL, b""])
    header_size, segment_size, dynamic_size = 64, 56, 8 * 16
    dynamic_at = header_size + 3 * segment_size
    symbols_at = dynamic_at + dynamic_size
    hash_at = symbols_at + len(symbols)
    strings_at = hash_at + len(hash_table)
    dynamic = {
        _DT_SONAME: strings.index(_ALIAS),
        _DT_NEEDED: strings.index(_REAL),
        _DT_SYMTAB: symbols_at,
        _DT_SYMENT: len(symbols),
        _DT_HASH: hash_at,
        _DT_STRTAB: strings_at,
        _DT_STRSZ: len(strings),
        _DT_NULL: 0,
    }

    def segment(kind: int, start: int, size: int, alignment: int) -> bytes:
        return struct.pack("<2I6Q", kind, _READ_WRITE, start, start, start, size, size, alignment)

    layout = (0, header_size, 0, 0, header_size, segment_size, 3, 0, 0, 0)
    return b"".join(
        [
            struct.pack("<16s2HI3QI6H", identity, _ET_DYN, machine, 1, *layout),
            segment(_PT_LOAD, 0, strings_at + len(strings), 0x10000),
            segment(_PT_DYNAMIC, dynamic_at, dynamic_size, 8),
            segment(_PT_GNU_STACK, 0, 0, 16),  # Without it the stack would be made executable.
            *(struct.pack("<2Q", *entry) for entry in dynamic.items()),
            symbols,
            hash_table,
            strings,
        ]
    )
