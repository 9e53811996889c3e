import io
import struct
import sys
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from storage import decoding
from storage.decoding import decode_image, decode_map, decode_mask, encode_png, picture_size
from storage.errors import BadInput
from tests.files.samples import MASK, OBJECT, PHOTO, as_npy, saved

GREY = PHOTO[..., 1].copy()
GREY_RGB = np.dstack([GREY] * 3)
OPAQUE = np.full_like(MASK, 255)
NOISE = np.random.default_rng(0).integers(0, 256, (64, 80, 3), np.uint8)
PALETTE = Image.fromarray(PHOTO).quantize(256)
PALETTE_RGB = np.array(PALETTE.getpalette(), np.uint8).reshape(-1, 3)[np.asarray(PALETTE)]
PLANES = {"photometric": "rgb", "planarconfig": "separate"}
# How a camera stores an upright scene under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def deep(array):
    return array.astype(np.uint16) * 257


def by_opencv(array, extension=".png"):
    return cv2.imencode(extension, array[..., ::-1] if array.ndim == 3 else array)[1].tobytes()


def by_tifffile(array, **options):
    tifffile.imwrite(file := io.BytesIO(), array, **options)
    return file.getvalue()


def with_palette(indices, colours, **options):
    picture = Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(colours)
    return saved(picture, **options)


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags.tobytes()


def from_a_phone(array):
    """A JPEG with a thumbnail in its header, and a second picture after its end."""
    second, tags = [Image.fromarray(MASK)], exif(1) + saved(MASK, "JPEG")
    return saved(array, "MPO", save_all=True, append_images=second, exif=tags)


def with_long_text(array):
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", " " * (2 << 20), zip=True)
    return saved(array, pnginfo=text)


def assert_close(result, expected, tolerance=0):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    assert result.flags.c_contiguous and result.flags.writeable
    assert np.abs(result.astype(int) - expected).max() <= tolerance


def cases(forms):
    return pytest.mark.parametrize("form", forms.values(), ids=forms.keys())


IMAGES = {
    "jpeg": (saved(PHOTO, "JPEG", quality=95), PHOTO, 8),
    "progressive": (saved(PHOTO, "JPEG", quality=95, progressive=True), PHOTO, 8),
    "cmyk": (saved(Image.fromarray(PHOTO).convert("CMYK"), "JPEG", quality=95), PHOTO, 8),
    "grey jpeg": (saved(GREY, "JPEG", quality=95), GREY_RGB, 2),
    "jpeg with a video after it": (saved(PHOTO, "JPEG", quality=95) + b"ftypmp42" * 9, PHOTO, 8),
    "damaged exif": (saved(PHOTO, "JPEG", quality=95, exif=b"Exif\0\0nonsense"), PHOTO, 8),
    "mid-grey jpeg": (saved(np.full_like(PHOTO, 128), "JPEG"), np.full_like(PHOTO, 128), 0),
    "mid-grey phone": (from_a_phone(np.full_like(PHOTO, 128)), np.full_like(PHOTO, 128), 0),
    "png": (saved(PHOTO), PHOTO, 0),
    "long text": (with_long_text(PHOTO), PHOTO, 0),
    "grey palette": (with_palette(~GREY, np.arange(256)[::-1].repeat(3).tolist()), GREY_RGB, 0),
    "palette": (saved(PALETTE), PALETTE_RGB, 0),
    "opaque alpha": (saved(np.dstack([PHOTO, OPAQUE])), PHOTO, 0),
    "cut-out": (saved(np.dstack([PHOTO, MASK])), np.where(OBJECT[..., None], PHOTO, 255), 0),
    "grey alpha": (saved(np.dstack([GREY, MASK])), np.where(OBJECT[..., None], GREY_RGB, 255), 0),
    "16-bit png": (by_opencv(deep(PHOTO)), PHOTO, 0),
    "16-bit grey png": (by_opencv(deep(GREY)), GREY_RGB, 0),
    "1-bit": (saved(OBJECT), np.dstack([MASK] * 3), 0),
    "tiff": (by_opencv(PHOTO, ".tif"), PHOTO, 0),
    "16-bit tiff": (by_tifffile(deep(PHOTO)), PHOTO, 0),
    "compressed planes": (
        by_tifffile(deep(PHOTO).transpose(2, 0, 1), compression="zlib", **PLANES),
        PHOTO,
        0,
    ),
    "big-endian tiff": (by_tifffile(deep(GREY).astype(">u2")), GREY_RGB, 0),
    "float tiff": (by_tifffile(GREY / np.float32(255)), GREY_RGB, 0),
    "bmp": (by_opencv(PHOTO, ".bmp"), PHOTO, 0),
    "webp": (saved(PHOTO, "WEBP", lossless=True), PHOTO, 0),
    "avif": (saved(PHOTO, "AVIF", quality=100, subsampling="4:4:4"), PHOTO, 3),
    "mpo": (from_a_phone(PHOTO), PHOTO, 12),
    "12-bit grey": (by_opencv(GREY * np.uint16(16) + 7), GREY_RGB, 0),
    "10-bit grey": (by_tifffile(GREY * np.uint16(4)), GREY_RGB, 0),
    "12-bit colour": (by_opencv(PHOTO * np.uint16(16)), PHOTO, 0),
    "dark 16-bit": (by_opencv(deep(GREY // 16)), GREY_RGB // 16, 0),
    "gif": (saved(PALETTE, "GIF"), PALETTE_RGB, 0),
    "animation": (
        saved(PALETTE, "GIF", save_all=True, append_images=[PALETTE.rotate(180)]),
        PALETTE_RGB,
        0,
    ),
}


@cases(IMAGES)
def test_image_forms(form):
    data, expected, tolerance = form
    assert_close(decode_image(data), expected, tolerance)
    assert picture_size(data) == expected.shape[:2]


def test_a_large_image_equals_opencv():
    data = saved(cv2.resize(NOISE, (900, 701)), "JPEG")
    expected = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    assert_close(decode_image(data), expected, 1)


@pytest.mark.parametrize(("at_least", "scale"), [(48, 8), (96, 4), (100, 2), (200, 1), (999, 1)])
def test_a_large_jpeg_may_come_back_smaller(at_least, scale):
    large = cv2.resize(PHOTO, None, fx=8, fy=8)
    data = saved(np.rot90(large).copy(), "JPEG", quality=95, exif=exif(6))
    expected = cv2.resize(large, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)
    assert_close(decode_image(data, at_least=at_least), expected, 8)
    assert decode_image(saved(large), at_least=at_least).shape == large.shape
    with pytest.raises(BadInput, match="truncated"):
        decode_image(data[: len(data) // 2] + b"\xff\xd9", at_least=at_least)


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_orientation(kind, orientation):
    stored = STORED[orientation](PHOTO).copy()
    options = {"JPEG": {"quality": 95}, "WEBP": {"lossless": True}, "AVIF": {"quality": 95}}.get(
        kind, {}
    )
    data = saved(stored, kind, exif=exif(orientation), **options)
    assert_close(decode_image(data), PHOTO, 8)
    assert picture_size(data) == PHOTO.shape[:2]


@pytest.mark.parametrize("orientation", [1, 6])
def test_heic(orientation, monkeypatch):
    pillow_heif = pytest.importorskip("pillow_heif")
    heif = pillow_heif.from_pillow(Image.fromarray(STORED[orientation](PHOTO).copy()))
    heif.save(file := io.BytesIO(), quality=95, chroma=444, exif=exif(orientation))
    data = file.getvalue()
    assert_close(decode_image(data), PHOTO, 8)
    assert picture_size(data) == PHOTO.shape[:2]
    with pytest.raises(BadInput, match="truncated"):
        decode_image(data[:-40])
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(BadInput, match=r'pip install "\.\[heic\]"'):
        decode_image(data)


WHOLE = {kind: saved(NOISE, kind) for kind in ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP")} | {
    "progressive": saved(NOISE, "JPEG", progressive=True),
    "lzw": saved(NOISE, "TIFF", compression="tiff_lzw"),
    "npy": as_npy(GREY),
    "avif": saved(NOISE, "AVIF", speed=10),
}


@cases(WHOLE)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_truncated_files_fail(form):
    for length in [0, 3, 30, *np.linspace(100, len(form) - 200, 20).astype(int)]:
        for decode in (decode_image, decode_mask, decode_map):
            with pytest.raises(BadInput, match=r"empty|damaged"):
                decode(form[:length])


@pytest.mark.parametrize("kind", ["JPEG", "progressive", "PNG", "phone"])
def test_a_download_that_ends_in_zeros_fails(kind):
    data = from_a_phone(NOISE) if kind == "phone" else WHOLE[kind]
    with pytest.raises(BadInput, match="truncated"):
        decode_image(data[: len(data) // 2].ljust(len(data), b"\0"))


def test_a_flipped_bit_in_a_png_fails():
    data = saved(cv2.resize(PHOTO, (200, 200)))
    for place in range(60, len(data) - 12, 23):
        with pytest.raises(BadInput, match="damaged"):
            decode_image(data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :])


@cases(
    {
        "planes": (by_tifffile(deep(PHOTO).transpose(2, 0, 1), **PLANES), "separate planes"),
        "inverted": (by_tifffile(deep(GREY), photometric="miniswhite"), "inverted tones"),
        "float64": (by_tifffile(GREY / 255), "64-bit"),
    }
)
def test_tiffs_that_pillow_cannot_read_are_refused(form):
    with pytest.raises(BadInput, match=form[1]):
        decode_image(form[0])


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_cut_jpeg_with_an_end_mark_fails(mode):
    data = saved(Image.fromarray(NOISE).convert(mode), "JPEG")
    for length in range(700, len(data) * 8 // 10, 97):
        with pytest.raises(BadInput, match="truncated"):
            decode_image(data[:length] + b"\xff\xd9")


@pytest.mark.filterwarnings("ignore")
def test_damage_raises_nothing_but_bad_input():
    random, refused = np.random.default_rng(1), 0
    for data in WHOLE.values():
        for _ in range(30):
            damaged = np.frombuffer(data, np.uint8).copy()
            damaged[random.integers(0, 130, 2)] = random.integers(0, 256, 2)
            try:
                if np.prod(picture_size(damaged.tobytes())) < 10**5:
                    decode_mask(damaged.tobytes())
            except BadInput as error:
                assert "\n" not in str(error)
                refused += 1
    assert refused > 50


@pytest.mark.parametrize("kind", ["PPM", "ICO", "EPS", "TGA"])
def test_other_formats_are_not_opened(kind):
    with pytest.raises(BadInput, match="not a JPEG, PNG"):
        decode_image(saved(PHOTO, kind))


def png_claiming(height, width):
    data = saved(MASK)
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + zlib.crc32(header).to_bytes(4) + data[33:]


@pytest.mark.filterwarnings("error")
def test_the_pixel_limit_is_read_from_the_header():
    assert picture_size(png_claiming(10_000, 12_000)) == (10_000, 12_000)
    huge_npy = as_npy(GREY).replace(b"(32, 48), }      ", b"(32000, 48000), }")
    for data in (png_claiming(10_001, 12_000), png_claiming(10**5, 10**5), huge_npy):
        for decode in (picture_size, decode_mask, decode_map):
            with pytest.raises(BadInput, match="limit of 120 megapixels"):
                decode(data)


RED = np.dstack([MASK, MASK * 0, MASK * 0])
MASKS = {
    **{
        f"16-bit RGB {kind} up to {peak}": save(np.dstack([OBJECT * np.uint16(peak)] * 3))
        for kind, save in (("PNG", by_opencv), ("TIFF", by_tifffile))
        for peak in (1, 255, 65535)
    },
    "16-bit RGBA up to 1": by_tifffile(np.dstack([*[OBJECT] * 3, deep(OPAQUE)])),
    "16-bit alpha up to 255": by_tifffile(np.dstack([*[deep(OPAQUE)] * 3, MASK])),
    "0/255": saved(MASK),
    "0/1": saved(MASK // 255),
    "0/1 rgb": saved(np.dstack([MASK // 255] * 3)),
    "1-bit": saved(OBJECT),
    "1-bit tiff": saved(OBJECT, "TIFF", compression="group4"),
    "16-bit": by_opencv(deep(MASK)),
    "16-bit 0/1": by_opencv(OBJECT.astype(np.uint16)),
    "16-bit 0/255": by_opencv(MASK.astype(np.uint16)),
    "16-bit rgb": by_opencv(deep(np.dstack([MASK] * 3))),
    "rgb": saved(np.dstack([MASK] * 3), "BMP"),
    "near black": saved(np.dstack([MASK | 3, MASK | 1, MASK]), "BMP"),
    "red": saved(RED),
    "palette": with_palette(OBJECT, [0, 0, 0, 255, 255, 255]),
    "palette, white first": with_palette(~OBJECT, [255, 255, 255, 0, 0, 0]),
    "palette of classes": with_palette(OBJECT * (1 + (GREY > 99)), [0, 0, 0, 128, 0, 0, 0, 64, 0]),
    "transparent palette": with_palette(OBJECT, [9, 9, 9, 0, 0, 0], transparency=0),
    "alpha on black": saved(np.dstack([PHOTO * 0, MASK])),
    "alpha on white": saved(np.dstack([OPAQUE, MASK])),
    "cut-out": saved(np.dstack([PHOTO, MASK])),
    "opaque alpha": saved(np.dstack([MASK, MASK, MASK, OPAQUE])),
    "transparent margin": saved(np.dstack([MASK, np.where(GREY < 10, 0, OPAQUE)])),
    "soft edge": saved(np.where(OBJECT, 129, 0).astype(np.uint8) | cv2.blur(MASK, (3, 3)) // 2),
    "jpeg": saved(MASK, "JPEG", quality=60),
    "graded": saved(np.where(OBJECT, 149 + GREY // 3, GREY // 22 * 12 + 8).astype(np.uint8)),
    "gif": saved(MASK, "GIF"),
    "turned": saved(np.rot90(MASK).copy(), exif=exif(6)),
    "turned 16-bit tiff": by_tifffile(
        np.dstack([np.rot90(OBJECT).astype(np.uint16)] * 3), extratags=[(0x0112, "H", 1, 6)]
    ),
    "bool npy": as_npy(OBJECT),
    "integer npy": as_npy(OBJECT.astype(np.int64)),
}


@cases(MASKS)
def test_mask_forms(form):
    assert_close(decode_mask(form), OBJECT)


@pytest.mark.parametrize(("level", "expected"), [(0, 0), (1, 1), (128, 0), (129, 1), (255, 1)])
def test_empty_and_full_masks(level, expected):
    assert_close(decode_mask(saved(np.full_like(MASK, level))), np.full_like(OBJECT, expected))


def test_a_mask_with_coloured_specks_is_cut_as_opencv_cuts_it():
    pixels = np.dstack([MASK] * 3)
    pixels[0, :4] = [(167, 122, 7), (121, 133, 125), (255, 0, 0), (0, 255, 0)]
    data = saved(pixels, "BMP")
    grey = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_GRAYSCALE)
    assert_close(decode_mask(data), grey > 128)


def test_a_wholly_transparent_mask_is_empty():
    assert not decode_mask(saved(np.dstack([OPAQUE, OPAQUE * 0]))).any()


@cases(
    {
        "labels": (saved(MASK // 85), "class labels"),
        "plot": (with_palette(OBJECT, [68, 1, 84, 253, 231, 37]), "no black background"),
    }
)
def test_ambiguous_masks_are_refused(form):
    with pytest.raises(BadInput, match=form[1]):
        decode_mask(form[0])


MAPS = {
    "8-bit": saved(GREY),
    "16-bit": by_opencv(deep(GREY)),
    "16-bit rgb": by_opencv(deep(GREY_RGB)),
    "rgb": saved(GREY_RGB),
    "rgba": saved(np.dstack([GREY_RGB, OPAQUE])),
    "alpha": saved(np.dstack([OPAQUE, GREY])),
    "uint8": as_npy(GREY),
    "uint16": as_npy(deep(GREY)),
    "float16": as_npy((GREY / 255).astype(np.float16)),
    "0 to 255": as_npy(GREY.astype(">f4")),
    "batch of one": as_npy(GREY[None, None] / 255),
    "channel last": as_npy(GREY[..., None] / 255),
    "column-major": as_npy(np.asfortranarray(GREY[None] / 255)),
}


@cases(MAPS)
def test_map_forms(form):
    assert_close(decode_map(form), GREY)
    assert picture_size(form) == GREY.shape


@cases(
    {
        "heat map": (saved(PHOTO), "in colour"),
        "logits": (as_npy(GREY / 20 - 5), "from -5 to 6.75"),
        "nan": (as_npy(GREY * np.nan), "NaN"),
        "pickle": (as_npy(np.array([[{}]])), "plain numbers"),
        "stack": (as_npy(np.zeros((2, 4, 5))), r"shape \(2, 4, 5\)"),
    }
)
def test_ambiguous_maps_are_refused(form):
    with pytest.raises(BadInput, match=form[1]):
        decode_map(form[0])


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (40, 31), (5, 7, 3), (5, 7, 4)])
def test_png_round_trips_through_two_decoders(shape):
    array = np.random.default_rng(2).integers(0, 256, shape, np.uint8)[::-1, ::-1]
    data = encode_png(array)
    Image.open(io.BytesIO(data)).verify()
    np.testing.assert_array_equal(Image.open(io.BytesIO(data)), array)
    read = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(
        read if read.ndim == 2 else read[..., [2, 1, 0, 3][: shape[2]]], array
    )


def test_png_refuses_floats():
    with pytest.raises(ValueError, match="uint8"):
        encode_png(GREY / 255)


def test_jpeg_quality():
    fine, coarse = decoding.encode_jpeg(PHOTO, 95), decoding.encode_jpeg(PHOTO, 20)
    assert_close(decode_image(fine), PHOTO, 8)
    assert len(coarse) < len(fine)
