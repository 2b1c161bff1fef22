"""Save the given folder's grey.png in the forms that Pillow's users do."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

folder = Path(sys.argv[1])
grey = Image.open(folder / "grey.png")
ink = Image.merge("LA", [Image.new("L", grey.size), ImageOps.invert(grey)])
colour = grey.convert("RGB")
# Pillow's default method may lose shades even where all would fit.
palette = colour.quantize(method=Image.Quantize.MEDIANCUT)
(folder / "same").mkdir()
for name, image, options in [
    ("progressive.jpg", colour, {"progressive": True}),
    ("restarts.jpg", colour, {"restart_marker_blocks": 1}),
    ("cmyk.jpg", colour.convert("CMYK"), {}),
    ("two-frames.jpg", colour, {"format": "MPO", "save_all": True, "append_images": [colour]}),
    ("palette.png", palette, {}),
    ("ink.png", ink, {}),
    ("ink.webp", ink.convert("RGBA"), {"lossless": True}),
    ("ink.tif", ink.convert("RGBA"), {}),
    ("deep.tif", Image.fromarray(np.array(grey).astype(np.uint16) * 257), {}),
    ("lzw.tif", colour, {"compression": "tiff_lzw"}),
    ("grey.pgm", grey, {}),
    ("png-by-another-name.jpg", grey, {"format": "PNG"}),
]:
    image.save(folder / "same" / name, **options, **({} if "tif" in name else {"quality": 100}))
palette.save(folder / "palette.tif")

# Orientation 6 asks for a quarter turn clockwise. Pillow drops JPEG's prefix from the chunk once, so it gets two.
tags = Image.Exif()
tags[0x0112] = 6
for name, exif in [("turned.webp", tags.tobytes()), ("prefixed.webp", b"Exif\0\0" + tags.tobytes())]:
    colour.rotate(90).save(folder / "same" / name, lossless=True, exif=exif)
assert b"Exif\0\0" in (folder / "same/prefixed.webp").read_bytes()
