import io
import struct
import zlib

import numpy as np
import polars as pl
import pytest
from PIL import Image

from privatizer.data.images import (
    copy_groups,
    list_images,
    load_images,
    resize_pixels,
    resolve_paths,
    typical_size,
)
from privatizer.data.sources import open_source
from privatizer.errors import InputError


def textures(count, side=32):
    coarse = np.random.default_rng(0).integers(30, 220, (count, 6, 6, 3), dtype=np.uint8)
    return np.stack([Image.fromarray(c).resize((side, side), Image.BICUBIC) for c in coarse])


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "expected"),
    [
        ("RGB", (10, 20, 30), "PNG", (10, 20, 30)),
        ("L", 77, "bmp", (77, 77, 77)),
        ("1", 1, "png", (255, 255, 255)),
        ("LA", (0, 0), "png", (255, 255, 255)),
        ("RGBA", (255, 0, 0, 51), "png", (255, 204, 204)),
        ("P", (10, 20, 30), "gif", (10, 20, 30)),
        ("CMYK", (255, 0, 0, 0), "jpg", (0, 255, 255)),
        ("I;16", 100 * 257, "png", (100, 100, 100)),
        ("I;16", 100 * 257, "tif", (100, 100, 100)),
        ("F", 0.2, "tif", (51, 51, 51)),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, mode, colour, suffix, expected):
    Image.new(mode, (12, 7), colour).save(tmp_path / f"a.{suffix}")
    pixels = load_images([tmp_path / f"a.{suffix}"], (4, 6))
    assert pixels.shape == (1, 4, 6, 3)
    assert (pixels == expected).all()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_exif_rotation_is_applied(tmp_path, suffix):
    upright = textures(1)[0, :, :16]
    exif = Image.Exif()
    exif[0x0112] = 6
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(np.rot90(upright)).save(path, exif=exif)
    assert typical_size([path]) == (32, 16)
    assert np.abs(load_images([path], (32, 16))[0] - upright.astype(int)).mean() < 15


@pytest.mark.parametrize(("channels", "side"), [(1, 20), (3, 100), (4, 100)])
def test_arrays_and_files_give_the_same_pixels_in_order(tmp_path, channels, side):
    array = np.random.default_rng(0).integers(0, 256, (5, side, side, channels), dtype=np.uint8)
    paths = [tmp_path / f"{i}.png" for i in range(5)]
    for image, path in zip(array, paths, strict=True):
        Image.fromarray(image.squeeze()).save(path)
    out = np.zeros((5, 8, 12, 3), dtype=np.uint8)
    load_images(paths, (8, 12), out)
    np.testing.assert_array_equal(out, resize_pixels(array, (8, 12)))


@pytest.mark.parametrize("kept", [0, 0.7])
def test_a_corrupt_image_is_named(tmp_path, kept):
    path = tmp_path / "cut.jpg"
    Image.fromarray(textures(1, 128)[0]).save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=r"cut\.jpg cannot be read"):
        load_images([path], (8, 8))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [11_000, 100_000])
def test_an_oversized_image_is_refused_from_its_header(tmp_path, side):
    path = tmp_path / "huge.png"
    Image.new("L", (1, 1)).save(path)
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(InputError, match=r"huge\.png has more than"):
        load_images([path], (8, 8))


def test_a_folder_lists_its_images_and_nothing_else(tmp_path):
    images = ["a/b/1.PNG", "a/2.jpg", "z.JPEG"]
    for name in [*images, ".DS_Store", "a/._2.jpg", "Thumbs.db", "labels.csv", "__MACOSX/z.jpg"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert list_images(tmp_path) == sorted(tmp_path / name for name in images)
    (tmp_path / "phone.HEIC").touch()
    with pytest.raises(InputError, match=r"phone\.HEIC"):
        list_images(tmp_path)


def touched(folder, names):
    for name in [*names, ".DS_Store", "Thumbs.db", "README.txt"]:
        (folder / name).touch()
    return [folder / name for name in names]


@pytest.mark.parametrize("dropped", ["", ".jpg", ".jpg.chip.jpg"])
def test_labels_that_name_their_files_may_come_in_any_order(tmp_path, dropped):
    stems = ["61_1_20170109", "24_0_1_20170116 ", "9_1_2_20161219", "30_0_0_20170117"]
    paths = touched(tmp_path, [f"{stem}.jpg.chip.jpg" for stem in stems])[:3]
    labels = {"age": [61, 24, 9], "image": [path.name.removesuffix(dropped) for path in paths]}
    source = open_source(tmp_path, labels)
    assert source.records == paths
    assert source.labels["age"].to_list() == [61, 24, 9]


def test_numbered_images_follow_their_numbers_but_not_a_class(tmp_path):
    paths = touched(tmp_path, [f"{i}.png" for i in range(12)])
    classes = [0, 1] * 6
    assert open_source(tmp_path, {"id": range(12), "sex": classes}).records == paths
    with pytest.raises(InputError, match="is ambiguous"):
        open_source(tmp_path, {"sex": classes})


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"id": ["a", "b", "e"]}, "Row 3 of the labels names 'e'"),
        ({"id": ["a", "c", "b"]}, "Row 2 of the labels names 'c'"),
        ({"id": ["a", "b"], "twin": ["b", "a"]}, "Any of the columns"),
    ],
)
def test_names_that_do_not_settle_the_images_are_refused(tmp_path, labels, message):
    touched(tmp_path, ["a.png", "b.png", "c.png", "c.jpg"])
    with pytest.raises(InputError, match=message):
        open_source(tmp_path, labels)


def test_a_manifest_may_come_from_windows(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/1.png").touch()
    assert resolve_paths(pl.Series([" a\\1.png"]), tmp_path) == [tmp_path / "a/1.png"]
    with pytest.raises(InputError, match="row 2: there is no file"):
        resolve_paths(pl.Series(["a/1.png", "a/2.png"]), tmp_path)
    with pytest.raises(InputError, match="row 2 is empty"):
        resolve_paths(pl.Series(["a/1.png", None]), tmp_path)


def test_copies_share_a_group_and_others_do_not():
    originals = textures(600)

    def reencoded(pixels):
        file = io.BytesIO()
        Image.fromarray(pixels).resize((48, 48)).save(file, "JPEG", quality=80)
        return np.asarray(Image.open(file).resize((32, 32)))

    brighter = np.minimum(originals[:50], 235) + 20
    copies = [originals[:50], brighter, [reencoded(image) for image in originals[:50]]]
    groups = copy_groups(np.concatenate([originals, *copies]))
    assert groups.tolist() == [*range(600), *range(50), *range(50), *range(50)]


def test_plain_images_are_not_chained_together():
    rng = np.random.default_rng(0)
    ramps = np.linspace(0, 1, 32)[:, None, None] * rng.uniform(80, 200, (500, 1, 1, 1))
    skies = (ramps + rng.uniform(0, 4, (500, 32, 32, 3))).astype(np.uint8)
    black = np.zeros((200, 32, 32, 3), dtype=np.uint8)
    assert copy_groups(np.concatenate([skies, black])).tolist() == [*range(500), *[500] * 200]


def test_frames_of_a_fixed_camera_are_not_one_group():
    frames = np.repeat(textures(1), 400, axis=0)
    for i, frame in enumerate(frames):
        frame[i // 20 :, i % 20 :][:2, :2] = 255
    assert np.bincount(copy_groups(frames)).max() <= 50
