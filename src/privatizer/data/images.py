"""Image files and pixel arrays as uint8 RGB of one size."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
from PIL import ExifTags, Image, ImageOps

from privatizer.data.copies import copy_groups
from privatizer.data.limits import MAX_PIXELS
from privatizer.errors import InputError

__all__ = [
    "IMAGE_SUFFIXES",
    "copy_groups",
    "list_images",
    "load_images",
    "resize_pixels",
    "resolve_paths",
    "typical_size",
]

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".avif", ".jp2", ".ppm", ".pgm", ".pbm"),
)
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")
_UNREADABLE_SUFFIXES = (
    *(".heic", ".heif", ".jxl", ".svg", ".psd", ".dcm", ".exr"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"),
)
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
_THREADED_BYTES = 8_000  # smaller files spend their time in Python, where threads only contend
_MAX_THREADS = 8


def load_images(
    paths: Sequence[Path], size: tuple[int, int], out: np.ndarray | None = None
) -> np.ndarray:
    """The images upright and stretched to `size` = (H, W), as uint8 (N, H, W, 3)."""
    pixels = np.empty((len(paths), *size, 3), dtype=np.uint8) if out is None else out

    def load(i: int) -> None:
        with _opened(paths[i]) as image:
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            pixels[i] = _fitted(image, size)

    if _worth_threads(paths):
        with ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1)) as pool:
            list(pool.map(load, range(len(paths))))
    else:
        for i in range(len(paths)):
            load(i)
    return pixels


def resize_pixels(array: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """uint8 (N, h, w, 1, 3 or 4) as uint8 (N, H, W, 3), just as if loaded from files."""
    if array.shape[1:] == (*size, 3):
        return array
    pixels = np.empty((len(array), *size, 3), dtype=np.uint8)
    for i, image in enumerate(array):
        pixels[i] = _fitted(Image.fromarray(image[..., 0] if image.shape[2] == 1 else image), size)
    return pixels


def typical_size(paths: Sequence[Path]) -> tuple[int, int]:
    """The median upright (H, W) of a sample of the images."""
    sizes = []
    for path in _sample(paths, 64):
        with _opened(path) as image:
            # The base class looks at the header alone; PNG's own method decodes the image.
            sideways = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            sizes.append(image.size if sideways and image.format != "TIFF" else image.size[::-1])
    height, width = np.median(sizes, axis=0)
    return int(height), int(width)


def list_images(folder: Path) -> list[Path]:
    """Every image in a folder and its subfolders, sorted by path. Hidden files are skipped."""
    images = []
    for path in _walk(Path(folder), frozenset()):
        if path.suffix.lower() in IMAGE_SUFFIXES:
            images.append(path)
        elif path.suffix.lower() in _UNREADABLE_SUFFIXES:
            raise InputError(
                f"{path} is in an image format that cannot be read. "
                "Convert it to JPEG or PNG, or move it out of the folder."
            )
    if not images:
        raise InputError(f"{folder} holds no images ({', '.join(IMAGE_SUFFIXES)}).")
    return images


def resolve_paths(cells: pl.Series, base: Path) -> list[Path]:
    """The files that a manifest's column names, relative to the folder `base`."""
    paths = []
    for row, cell in enumerate(cells.cast(pl.String).str.strip_chars().to_list(), start=1):
        where = f"Column {cells.name!r}, data row {row}"
        if not cell:
            raise InputError(f"{where} is empty. Name an image, or remove the row.")
        path = base / cell.replace("\\", "/")
        if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on an overlong name)
            raise InputError(
                f"{where}: there is no file {str(path)!r}. Correct the path or remove the row."
            )
        paths.append(path)
    return paths


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Files in order of path. Links to folders are followed, except round a loop."""
    if (real := folder.resolve()) in above:
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"Cannot list the folder {folder}: {error.strerror}.") from error
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
            continue
        if entry.is_dir():
            yield from _walk(folder / entry.name, above | {real})
        else:
            yield folder / entry.name


def _sample(paths: Sequence[Path], count: int) -> Sequence[Path]:
    return paths[:: len(paths) // count + 1]


def _worth_threads(paths: Sequence[Path]) -> bool:
    sizes = [path.stat().st_size for path in map(Path, _sample(paths, 8)) if path.is_file()]
    return len(sizes) > 1 and sum(sizes) > _THREADED_BYTES * len(sizes)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = f"{path} has more than {MAX_PIXELS:,} pixels, which is the limit. Scale it down."
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise InputError(too_large)
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(too_large) from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise InputError(
            f"{path} cannot be read as an image ({error}). Replace it, or remove it and its label."
        ) from error


def _fitted(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """uint8 (H, W, 3), or (H, W, 1) for a grey image."""
    if image.mode.startswith("I") or image.mode == "F":
        image = _eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode not in ("RGB", "L"):
        image = image.convert("RGB")
    if image.size != size[::-1]:
        # Width first, as in an exported graph. Pillow's own order depends on its version.
        image = image.resize((size[1], image.height), Image.Resampling.BOX)
        image = image.resize(size[::-1], Image.Resampling.BOX)
    return np.frombuffer(image.tobytes(), dtype=np.uint8).reshape(*size, -1)


def _eight_bits(image: Image.Image) -> Image.Image:
    """Integer grey levels run to 65,535 and floating-point ones to 1."""
    white = 1 if image.mode == "F" else 65_535
    levels = np.asarray(image, dtype=np.float32)
    if not (levels.min() >= 0 and levels.max() <= white):
        raise ValueError(f"its grey levels are not between 0 and {white}")
    return Image.fromarray(np.rint(levels * (255 / white)).astype(np.uint8))
