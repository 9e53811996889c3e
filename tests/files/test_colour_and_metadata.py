"""Colour profiles, deep transparency, and what a written picture keeps of its input."""

import hashlib
import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms
from PIL.PngImagePlugin import PngInfo

from flows.graph.sources import digest_of
from storage.decoding import decode_image, decode_map, decode_photo, encode_picture
from storage.decoding.encode import is_unchanged
from storage.errors import BadInput
from storage.folder import Folder
from tests.files.samples import (
    ADOBE_RGB,
    MASK,
    OBJECT,
    PHOTO,
    fill,
    icc_gamma,
    icc_profile,
    saved,
    scanned,
)

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
LINEAR_GREY = icc_profile(b"GRAY", {b"kTRC": icc_gamma(1)})
GREY = PHOTO[..., 1].copy()
FORMATS = ["png", "jpeg", "webp", "avif"]


def srgb_levels(light):
    light = light.clip(0, 1)
    return 255 * np.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, 12.92 * light)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP", "JPEG", "AVIF"])
def test_a_wide_gamut_comes_out_as_srgb(kind):
    options = {"lossless": True, "quality": 100} if kind != "TIFF" else {}
    stored = decode_image(saved(PHOTO, kind, **options))
    to_srgb = np.array([[1.3984, -0.3984, 0], [0, 1, 0], [0, -0.0429, 1.0429]])
    expected = srgb_levels((stored / 255) ** 2.2 @ to_srgb.T)
    decoded = decode_image(saved(PHOTO, kind, icc_profile=ADOBE_RGB, **options))
    assert np.abs(decoded - expected).max() < 3 < np.abs(stored - expected).mean()


@pytest.mark.parametrize("pixels", [GREY, np.dstack([GREY, MASK]), GREY * np.uint16(257)])
def test_a_grey_profile_applies_to_photographs_and_not_to_maps(pixels):
    data = saved(pixels, icc_profile=LINEAR_GREY)
    assert np.abs(decode_image(data)[..., 0] - srgb_levels(GREY / 255))[OBJECT].max() < 2
    np.testing.assert_array_equal(decode_map(data), GREY)


@pytest.mark.parametrize("gamma", [1, 1.8])
def test_every_grey_follows_its_profile(gamma):
    greys = np.arange(256, dtype=np.uint8)[None]
    data = saved(greys, icc_profile=icc_profile(b"GRAY", {b"kTRC": icc_gamma(gamma)}))
    assert np.abs(decode_image(data) - srgb_levels((greys[..., None] / 255) ** gamma)).max() < 1


def test_a_pngs_gamma_is_not_applied():
    (chunks := PngInfo()).add(b"gAMA", (100_000).to_bytes(4))
    data = saved(PHOTO, pnginfo=chunks)
    assert Image.open(io.BytesIO(data)).info["gamma"] == 1
    np.testing.assert_array_equal(decode_image(data), PHOTO)


def test_cmyk_follows_its_profile():
    """In this press, the coloured inks only darken the paper, to a lightness of 50."""
    corners = b"".join(
        bytes([0 if inks & 1 else 128 if inks else 255, 128, 128]) for inks in range(16)
    )
    ramp, identity = bytes(range(256)), np.eye(3, dtype=int).ravel() << 16
    table = struct.pack(">4s4x3Bx9i", b"mft1", 4, 3, 2, *identity) + 4 * ramp + corners + 3 * ramp
    cyan = Image.new("CMYK", (16, 16), (255, 0, 0, 0))
    for kind in ("JPEG", "TIFF"):
        data = saved(cyan, kind, icc_profile=icc_profile(b"CMYK", {b"A2B0": table}))
        assert np.abs(decode_image(data).astype(int) - 119).max() <= 3


@pytest.mark.parametrize("profile", [SRGB, b"nonsense", ADOBE_RGB[:150], LINEAR_GREY])
def test_srgb_and_unfit_profiles_change_nothing(profile):
    np.testing.assert_array_equal(decode_image(saved(PHOTO, icc_profile=profile)), PHOTO)


def test_only_files_that_are_converted_have_other_keys_than_their_plain_hash():
    files = [saved(PHOTO, icc_profile=each) for each in (None, SRGB, ADOBE_RGB)]
    files.append(saved(GREY * np.uint16(16)))
    is_plain = [digest_of(data) == hashlib.sha256(data).digest()[:16] for data in files]
    assert is_plain == [True, True, False, False]


@pytest.mark.parametrize("channels", [1, 3])
def test_the_transparent_colour_of_a_16_bit_png_is_that_very_one(channels):
    data = cv2.imencode(".png", np.dstack([np.uint16(40_000 + OBJECT)] * channels))[1].tobytes()
    body = b"tRNS" + (40_000).to_bytes(2) * channels
    chunk = (len(body) - 4).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)
    photo = decode_photo(data[:33] + chunk + data[33:])
    np.testing.assert_array_equal(photo.rgba[..., 3], MASK)
    np.testing.assert_array_equal(photo.pixels[..., 0], np.where(OBJECT, 40_000 >> 8, 255))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_the_print_resolution_turns_with_the_picture_and_is_never_made_up(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert decode_photo(saved(PHOTO, kind, exif=exif)).dpi is None
    turned = decode_photo(saved(PHOTO, kind, exif=exif, dpi=(300, 150)))
    assert turned.dpi == pytest.approx((150, 300), abs=0.1)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_written_picture_opens_and_is_known_as_ours(kind, tmp_path):
    pixels = PHOTO if kind == "jpeg" else np.dstack([PHOTO, MASK])
    data = encode_picture(pixels, kind, dpi=(300, 150))
    assert Image.open(io.BytesIO(data)).format == kind.upper()
    photo = decode_photo(data)
    assert np.abs(photo.pixels.astype(int) - PHOTO)[OBJECT].mean() < 3
    assert photo.dpi == pytest.approx((300, 150), abs=0.1)
    if kind != "jpeg":
        assert np.abs(photo.rgba[..., 3].astype(int) - MASK).max() <= 4
    assert decode_photo(encode_picture(pixels, kind)).dpi is None

    edited = data[:-300] + bytes([data[-300] ^ 1]) + data[-299:]
    assert is_unchanged(data) and not is_unchanged(edited) and not is_unchanged(saved(PHOTO, kind))
    Folder(tmp_path).write(f"ours.{kind}", data)
    names = scanned(fill(tmp_path, ["a.mpo", "b.avif"])).table["name"].to_pylist()
    assert names == ["a.mpo", "b.avif"]


def test_a_side_that_a_format_cannot_hold_is_refused():
    with pytest.raises(BadInput, match="16,383 pixels a side"):
        encode_picture(np.zeros((1, 16_384, 3), np.uint8), "webp")
