"""An image as normalized planes: resized, cropped and scaled as transformers does it."""

import io
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from tensorplan.errors import UsageError, blaming, needing
from tensorplan.ir import Array
from tensorplan.limits import MAX_IMAGE_SIDE
from tensorplan.records import Record

BILINEAR = 2  # as Pillow numbers its filters
_FILTERS = range(6)
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")  # others may call programs


@dataclass(frozen=True)
class ImageProcessor:
    size: tuple[int, ...] = ()  # a height and a width; or the shorter side; or nothing, to keep it
    longest: int = 0  # that the longer side may be, where the shorter is given
    crop: tuple[int, ...] = ()  # the height and width of the centre that is kept
    resample: int = BILINEAR
    scale: float = 1 / 255
    mean: tuple[float, ...] = (0,)  # after scaling, for each channel or for all
    std: tuple[float, ...] = (1,)
    channels: str = "RGB"  # or "BGR", or "L" for grey

    kind: ClassVar[str] = "image"

    def __post_init__(self) -> None:
        sides = (*self.size, *self.crop)
        if len(self.size) > 2 or len(self.crop) not in (0, 2):
            raise UsageError("an image's size is a height and a width")
        if not all(1 <= side <= MAX_IMAGE_SIDE for side in sides):
            raise UsageError(f"an image's sides must be from 1 to {MAX_IMAGE_SIDE:,}")
        if self.channels not in ("RGB", "BGR", "L") or self.resample not in _FILTERS:
            raise UsageError("an image's channels or its filter are unknown")
        if not {len(self.mean), len(self.std)} <= {1, len(self.channels)}:
            raise UsageError(f"give one mean and deviation, or {len(self.channels)} of each")
        if not (np.isfinite([*self.mean, *self.std]).all() and min(self.std) > 0):
            raise UsageError("means must be finite, and deviations above 0")

    @classmethod
    def read(cls, record: Record) -> Self:
        return cls(
            tuple(record.items("size", int)),
            int(record.count("longest", 0)),
            tuple(record.items("crop", int)),
            record.get("resample", int),
            record.number("scale"),
            tuple(record.items("mean", float)),
            tuple(record.items("std", float)),
            record.get("channels", str),
        )

    def __call__(self, item: object) -> dict[str, Array]:
        image = _opened(item).convert("L" if self.channels == "L" else "RGB")
        if self.size:
            height, width = self._resized(image.height, image.width)
            if height * width > MAX_IMAGE_SIDE**2:
                raise UsageError(
                    f"an image of {image.height}x{image.width} is too narrow to resize"
                )
            image = image.resize((width, height), self.resample)
        if self.crop:
            top, left = (image.height - self.crop[0]) // 2, (image.width - self.crop[1]) // 2
            image = image.crop((left, top, left + self.crop[1], top + self.crop[0]))
        planes: Array = np.atleast_3d(image).transpose(2, 0, 1).astype(np.float32, order="C")
        mean, std = (np.array(x, np.float32).reshape(-1, 1, 1) for x in (self.mean, self.std))
        planes = (planes * np.float32(self.scale) - mean) / std
        return {"pixel_values": (planes[::-1] if self.channels == "BGR" else planes)[None]}

    def _resized(self, height: int, width: int) -> tuple[int, ...]:
        if len(self.size) == 2:
            return self.size
        shorter, longer = sorted((height, width))
        side: float = self.size[0]
        if self.longest and longer / shorter * side > self.longest:
            side = self.longest * shorter / longer
        sides = max(round(side), 1), int(side * longer / shorter)
        return sides if height <= width else sides[::-1]


def _holds_pixels(array: Array) -> bool:
    is_shaped = array.ndim > 1 and array.shape[2:] in ((), (3,), (4,))
    return array.dtype == np.uint8 and is_shaped and array.size > 0


def _opened(item: object) -> Any:
    """A Pillow image that is upright, of 8 bits a channel."""
    with needing("raw", "reading images"):
        from PIL import Image, ImageOps, UnidentifiedImageError
    if isinstance(item, str | PathLike):
        with blaming(item):
            return _opened(Path(item).expanduser().read_bytes())
    if isinstance(item, np.ndarray) and _holds_pixels(item):
        return Image.fromarray(item)
    if not isinstance(item, bytes | Image.Image):
        found = f"{item.dtype}{list(item.shape)}" if isinstance(item, np.ndarray) else repr(item)
        raise UsageError(
            "expected an image's path or bytes, a Pillow image or uint8[height, width, 3], "
            f"found {found:.60}"
        )
    try:
        image = ImageOps.exif_transpose(
            Image.open(io.BytesIO(item), formats=_FORMATS) if isinstance(item, bytes) else item
        )
    except UnidentifiedImageError as error:
        raise UsageError(f"this is no image of a known format ({', '.join(_FORMATS)})") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UsageError(f"this image cannot be read: {error}") from error
    if image.mode[0] in "IF":  # which Pillow would clip at 255
        pixels = np.asarray(image)
        if image.mode == "F" or pixels.min() < 0 or pixels.max() >= 2**16:
            raise UsageError("its pixels have 32 bits, and so no known range; save it with 8 or 16")
        return Image.fromarray((pixels >> 8).astype(np.uint8))
    return image.convert("RGBA") if image.mode == "P" else image
