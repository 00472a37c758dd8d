"""Parse an image file's header to learn how the file must be decoded.

OpenCV is the fastest decoder, but it does not report a file's bit depth or its pages, and it
drops the alpha channel unless it is told in advance to keep it.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import cv2

_KEEP_DEPTH = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
_NETPBM = re.compile(rb"P([2356])(?:(?:\s|#[^\r\n]*[\r\n])+(\d{1,9})\b){3}")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TIFF_INTEGERS = {1: "B", 3: "H", 4: "I", 16: "Q"}
_SUBFILE_TYPE, _WIDTH, _HEIGHT, _BITS, _PHOTOMETRIC, _ORIENTATION = 254, 256, 257, 258, 262, 274
_CHANNELS, _MAX_SAMPLE, _PLANAR, _EXTRA_SAMPLES, _SAMPLE_FORMAT = 277, 281, 284, 338, 339


class Header(NamedTuple):
    """How to decode one page of a file."""

    flags: int = cv2.IMREAD_COLOR
    """OpenCV's flags. All but IMREAD_UNCHANGED apply the EXIF orientation."""
    pillow_format: str = ""
    """The Pillow plugin that decodes the file instead of OpenCV, if any."""
    white_level: int | None = None
    """The sample value of full brightness, if the file states it."""
    has_alpha: bool = False
    """Whether a fourth channel is transparency. In a TIFF it may be infrared, for example."""
    orientation: int = 1
    """The EXIF orientation that is left to apply after OpenCV has decoded the file."""
    loses_low_bits: bool = False
    """Whether the file has 16-bit samples in a layout that OpenCV can only read at 8 bits."""
    size: tuple[int, int] = (0, 0)
    """The width and height of a TIFF's page."""
    file_header: bytes = b""
    """A TIFF header that points to this page, since OpenCV decodes only a file's first page."""
    unsupported_reason: str = ""
    """Why the page cannot be used, as the rest of a sentence that starts with the file's name."""


def read_headers(content: bytes) -> list[Header]:
    """Return a header for each page of a TIFF, and a single one for any other file.

    Raises:
        struct.error: The header is cut short or points outside the file.
    """
    if content.startswith(_TIFF_SIGNATURES):
        # Bits 0 and 2 mark thumbnails and masks, which belong to another page.
        pages = [*_tiff_directories(content)]
        full_pages = [page for page in pages if not page[1].get(_SUBFILE_TYPE, 0) & 0b101]
        return [_tiff_header(*page) for page in full_pages or pages]
    return [_single_page_header(content)]


def _single_page_header(content: bytes) -> Header:
    if content.startswith(b"\x89PNG"):
        return _png_header(content)
    if content.startswith(b"GIF8"):
        return Header(pillow_format="Gif")
    if content[8:16] == b"WEBPVP8X" and struct.unpack_from("B", content, 20)[0] & 0x12:
        return Header(pillow_format="WebP")  # These two bits mean alpha and animation.
    if content[8:16] == b"WEBPVP8L" and struct.unpack_from("B", content, 24)[0] & 0x10:
        return Header(pillow_format="WebP")  # A plain lossless file keeps its alpha bit here.
    if content[4:8] == b"ftyp":
        brands = content[8 : struct.unpack_from(">I", content)[0]]
        if b"avif" in brands or b"avis" in brands:
            return Header(pillow_format="Avif")  # OpenCV ignores an AVIF's rotation.
        if b"heic" in brands or b"mif1" in brands:
            return Header(
                unsupported_reason="is a HEIC image, which cannot be read. Convert it to JPEG."
            )
    if content[4:8] == b"jP  ":
        channels, bits = struct.unpack_from(">HB", content, content.find(b"ihdr") + 12)
        if 8 <= bits < 16:  # The field holds the bit depth minus one.
            return Header(_KEEP_DEPTH, white_level=2 ** (bits + 1) - 1 if bits < 15 else None)
        return Header(pillow_format="Jpeg2K" if channels in (2, 4) else "")
    if content.startswith(b"BM"):
        # The fourth byte of a pixel is padding unless a long header gives a mask for alpha.
        length, bits, compression = struct.unpack_from("<I10xHI", content.ljust(34), 14)
        if length >= 56 and (bits, compression) == (32, 3) and any(content[66:70]):
            # Many programs leave that byte at zero in every pixel, which viewers show as opaque.
            first_pixel = struct.unpack_from("<I", content, 10)[0]
            return Header(cv2.IMREAD_UNCHANGED, has_alpha=any(content[first_pixel + 3 :: 4]))
    if netpbm := _NETPBM.match(content):
        # OpenCV itself scales 8-bit samples that are written as text. 65,535 is what programs
        # write for any 16-bit array, so it says nothing about the depth.
        maxval, is_text = int(netpbm[2]), netpbm[1] in b"23"
        is_stated = 255 < maxval < 65535 or (0 < maxval < 255 and not is_text)
        return Header(_KEEP_DEPTH, white_level=maxval if is_stated else None)
    return Header()


def _png_header(content: bytes) -> Header:
    bits, color_type = struct.unpack_from("BB", content, 24)
    chunks, position = dict[bytes, bytes](), 8
    while position + 8 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, position)
        if kind in (b"acTL", b"eXIf", b"sBIT", b"tRNS"):
            chunks[kind] = content[position + 8 : position + 8 + length]
        elif kind == b"IEND" or (kind == b"IDAT" and color_type < 4 and not chunks):
            break  # Of these, only eXIf can follow IDAT, and without alpha OpenCV applies it.
        position += length + 12
    if b"acTL" in chunks or (b"tRNS" in chunks and bits <= 8):
        return Header(pillow_format="Png")
    significant = chunks.get(b"sBIT", b"")[:1] if bits == 16 else b""
    white_level = 2 ** significant[0] - 1 if b"\0" < significant <= b"\x10" else None
    if color_type < 4 and b"tRNS" not in chunks:
        return Header(_KEEP_DEPTH, white_level=white_level)
    orientation = _exif_orientation(chunks.get(b"eXIf", b""))
    return Header(
        cv2.IMREAD_UNCHANGED, white_level=white_level, has_alpha=True, orientation=orientation
    )


def _exif_orientation(exif: bytes) -> int:
    try:
        return next(_tiff_directories(exif))[1].get(_ORIENTATION, 1)
    except (struct.error, StopIteration):
        return 1  # Viewers show an image whose metadata is missing or damaged as it is stored.


def _tiff_header(file_header: bytes, tags: dict[int, int]) -> Header:
    bits, channels = tags.get(_BITS, 1), tags.get(_CHANNELS, 1)
    page = Header(size=(tags.get(_WIDTH, 0), tags.get(_HEIGHT, 0)), file_header=file_header)
    if channels > 4:
        return page._replace(
            unsupported_reason=f"has {channels} channels. Save the three that are needed."
        )
    if (kind := tags.get(_SAMPLE_FORMAT, 1)) in (2, 3) or bits > 16:
        samples = {2: "int", 3: "float"}.get(kind, "uint")
        return page._replace(
            unsupported_reason=f"holds {samples}{bits} samples, whose range is unknown. "
            "Scale them to 0 to 255, and save them as uint8."
        )
    if bits <= 8:  # OpenCV blends the alpha of a colour TIFF, and ignores that of a grey one.
        is_grey_with_alpha = (bits, channels, tags.get(_EXTRA_SAMPLES)) == (8, 2, 2)
        return page._replace(pillow_format="Tiff" if is_grey_with_alpha else "")
    is_planar = tags.get(_PLANAR) == 2 and channels > 1
    if is_planar or channels == 2 or tags.get(_PHOTOMETRIC) not in (1, 2):
        return page._replace(loses_low_bits=True)
    # OpenCV shifts samples of 10, 12 or 14 bits into the high bits of a uint16.
    white_level = 65535 if bits < 16 else tags.get(_MAX_SAMPLE, 0) % 65535 or None
    has_alpha = tags.get(_EXTRA_SAMPLES) == 2
    return page._replace(flags=cv2.IMREAD_UNCHANGED, white_level=white_level, has_alpha=has_alpha)


def _tiff_directories(content: bytes) -> Iterator[tuple[bytes, dict[int, int]]]:
    """For each TIFF directory (IFD), yield its `Header.file_header` and its integer tags.

    A tag that has several values gives only the first.
    """
    order, is_bigtiff = "<" if content.startswith(b"II") else ">", b"+" in content[2:4]
    offset_type, count_type, size = ("Q", "Q", 8) if is_bigtiff else ("I", "H", 4)

    def read_int(kind: str, position: int) -> int:
        return int(struct.unpack_from(order + kind, content, min(position, len(content)))[0])

    position, seen = read_int(offset_type, size), set[int]()
    while position and position not in seen:
        seen.add(position)
        first, entry_size, tags = (
            position + struct.calcsize(count_type),
            4 + 2 * size,
            dict[int, int](),
        )
        end = first + read_int(count_type, position) * entry_size
        for entry in range(first, end, entry_size):
            if kind := _TIFF_INTEGERS.get(read_int("H", entry + 2)):
                value = entry + 4 + size
                is_inline = read_int(offset_type, entry + 4) * struct.calcsize(kind) <= size
                tags[read_int("H", entry)] = read_int(
                    kind, value if is_inline else read_int(offset_type, value)
                )
        yield content[:size] + struct.pack(order + offset_type, position), tags
        position = read_int(offset_type, end)
