"""Build image files that state their bit depth, have several frames or are partly transparent."""

import struct
import zlib

import cv2
import numpy as np
from PIL import Image

from tests.support.videos import numbered

SCENE = numbered(3)
GRAY = SCENE[..., 1].copy()


def widened(pixels, bits):
    """Scale 8-bit pixels up to this bit depth, as uint16."""
    return np.uint16(np.round(pixels / 255 * (2**bits - 1)))


def png(pixels, significant_bits=None):
    content = cv2.imencode(".png", pixels)[1].tobytes()
    if not significant_bits:
        return content
    chunk = b"sBIT" + bytes([significant_bits] * np.atleast_3d(pixels).shape[2])
    framed = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return content[:33] + framed + content[33:]


def pgm(pixels, maxval):
    samples = pixels.astype(">u2" if maxval > 255 else "u1").tobytes()
    return b"P5\n# 9 by 9\n96 64\n%d\n" % maxval + samples


def tiff(pixels, bits=16, more_tags=()):
    """Return a big-endian gray TIFF whose samples are packed into `bits` bits each."""
    all_bits = np.unpackbits(pixels.astype(">u2").view(np.uint8)).reshape(-1, 16)
    data = np.packbits(all_bits[:, 16 - bits :]).tobytes()
    tags = {256: 96, 257: 64, 258: bits, 259: 1, 262: 1, 273: 8, 277: 1, 278: 64, 279: len(data)}
    entries = [
        struct.pack(">HHIH2x", t, 3, 1, v) for t, v in sorted((tags | dict(more_tags)).items())
    ]
    directory = struct.pack(">H", len(entries)) + b"".join(entries) + bytes(4)
    return b"MM\0*" + struct.pack(">I", 8 + len(data)) + data + directory


STATED_DEPTHS = {
    "sBIT.png": lambda: png(widened(GRAY, 12), 12),
    "sBIT-scaled-up.png": lambda: png(widened(GRAY, 16), 10),
    "sBIT-alpha.png": lambda: png(widened(cv2.cvtColor(GRAY, cv2.COLOR_GRAY2BGRA), 10), 10),
    "maxval.pgm": lambda: pgm(widened(GRAY, 10), 1023),
    "maxval-14.pgm": lambda: pgm(widened(GRAY, 14), 16383),
    "maxval-7.pgm": lambda: pgm(widened(GRAY, 7), 127),
    "BitsPerSample.tif": lambda: tiff(widened(GRAY, 12), 12),
    "MaxSampleValue.tif": lambda: tiff(widened(GRAY, 12), more_tags={281: 4095}),
    "white-is-zero.tif": lambda: tiff(~widened(GRAY, 16), more_tags={262: 0}),
}


def write_frames(path, count=3):
    first, *rest = (Image.fromarray(numbered(number)) for number in range(count))
    first.save(path, save_all=True, append_images=rest, duration=200, speed=10)
    return path


def write_erased(path):
    """Write an image whose left half is transparent but keeps its colors."""
    pixels = cv2.cvtColor(SCENE | 64, cv2.COLOR_BGR2RGBA)
    pixels[:, :48, 3] = 0
    if "16" in path.name:
        cv2.imwrite(str(path), pixels[..., [2, 1, 0, 3]] * np.uint16(257))
    elif path.suffix == ".bmp":
        cv2.imwrite(str(path), pixels[..., [2, 1, 0, 3]])
    else:
        pil_image = Image.fromarray(pixels)
        pil_image = pil_image.quantize() if "palette" in path.name else pil_image
        pil_image.save(path, lossless=True, exact=True, quality=100, speed=10)
    return path
