"""What the names of files and folders say about their content."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile

Affixes = Sequence[tuple[str, str]]  # pairs of a prefix and a suffix

JPEG_EXTENSIONS = frozenset({"jpg", "jpeg", "jpe", "jfif", "mpo"})
IMAGE_EXTENSIONS = JPEG_EXTENSIONS | {
    "png",
    "bmp",
    "gif",
    "tif",
    "tiff",
    "webp",
    "avif",
    "heic",
    "heif",
}
PICTURE_EXTENSIONS = IMAGE_EXTENSIONS | {"npy"}

_MASK = "(?:binary|gt)?masks?|gts?|ground[ _-]?truths?|annotations?|labels?|seg(?:mentations?)?"
_IMAGE = "(?:jpe?g)?images?|imgs?|im|rgb|photos?|pictures?|stimuli"
MASK_NAME = re.compile(f"(?i)[ _.-](?:{_MASK})\\.[a-z]+$|^(?:{_MASK})[ _.-]")
_MASK_AFFIX = re.compile(f"[ _.-](?:{_MASK})$|^(?:{_MASK})[ _.-](?=.)")
_ANY_EXTENSION = re.compile(r"\.[a-z][a-z0-9]{1,3}$")
_MASK_WORD = re.compile(rf"\b(?:{_MASK})\b")
_IMAGE_WORD = re.compile(rf"\b(?:{_IMAGE})\b")
_OTHER_TRUTH = re.compile(r"\b(?:edges?|instances?|contours?|boundar(?:y|ies)|skeletons?)\b")
_DEPTH = "depths?|disparity|hha|thermal"
_DEPTH_FOLDER = re.compile(rf"\b(?:{_DEPTH})(?: (?:maps?|raw|gt|{_IMAGE}))?$")
DEPTH_SUFFIX = re.compile(f"(?i)[ _.-](?:{_DEPTH})(?=(?:\\.[a-z]+)?$)")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_]+")
# What file managers, network drives and PASCAL-S (other methods' maps) put beside the images.
_STRAY_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found", "algmaps"})


def extension(file: str) -> str:
    _, dot, ending = file.rpartition(".")
    return ending.lower() if dot else ""


def is_jpeg(file: str) -> bool:
    return extension(file) in JPEG_EXTENSIONS


def stem(file: str) -> str:
    return file.rpartition(".")[0] or file


def folded(text: str) -> str:
    """Text without the differences that Windows and macOS do not keep: case and composition."""
    return unicodedata.normalize("NFC", text).casefold()


def bare_stem(file: str) -> str:
    """Gives "a" from "A.png", "a.jpg.png", "a_mask.png" and "gt_a.png"."""
    text = _MASK_AFFIX.sub("", folded(stem(file)), count=1)
    return stem(text) if extension(text) in IMAGE_EXTENSIONS else text


def without_affix(affixes: Affixes, text: str) -> str:
    """Takes off the first pair of a prefix and a suffix that the text has."""
    for prefix, suffix in affixes:
        if text.startswith(prefix) and text.endswith(suffix):
            return text.removeprefix(prefix).removesuffix(suffix)
    return text


def core(affixes: Affixes, file: str) -> str:
    """The same text for any two file names that could be matched."""
    text = bare_stem(file)
    while True:
        if (shorter := without_affix(affixes, text)) == text:
            shorter = _ANY_EXTENSION.sub("", DEPTH_SUFFIX.sub("", _MASK_AFFIX.sub("", text)))
        if shorter == text:
            return text
        text = shorter


def is_stray(part: str) -> bool:
    return part in _STRAY_FOLDERS or (part.startswith(".") and part not in (".", ".."))


def names_masks(folder: str) -> bool:
    """Whether one part of a path is like "gt" or "DUTS-TR-Mask", but not "MSRA10K_Imgs_GT"."""
    return bool(_MASK_WORD.search(_spaced(folder))) and not _IMAGE_WORD.search(_spaced(folder))


def names_images(folder: str) -> bool:
    return bool(_IMAGE_WORD.search(_spaced(folder))) and not _MASK_WORD.search(_spaced(folder))


def names_other_truth(folder: str) -> bool:
    """Whether a folder of masks is like "GT_Edge" or "GT_Instance"."""
    return bool(_OTHER_TRUTH.search(_spaced(folder)))


def names_depth(folder: str) -> bool:
    """Whether one part of a path is like "depth" or "test_depth_maps", but not "Depth of field"."""
    return bool(_DEPTH_FOLDER.search(_spaced(folder)))


def is_generic(folder: str) -> bool:
    """Whether a folder is like "imgs", "MSRA10K_Imgs_GT" or "datasets", rather than "2026-01"."""
    return bool(_IMAGE_WORD.search(_spaced(folder))) or folder.lower() in ("dataset", "datasets")


def without_role(folder: str) -> str:
    """Gives "duts tr" from both "DUTS-TR-Image" and "DUTS-TR-Mask"."""
    return " ".join(_IMAGE_WORD.sub("", _MASK_WORD.sub("", _spaced(folder))).split())


def plain_parts(path: str) -> list[str]:
    """The parts of a path as if its archives were unpacked, with none that could lead upwards."""
    path = re.sub(r"(?i)(^|/)([^/]*)\.zip!/(?:\2/)?", r"\1\2/", path)
    return [part for part in path.replace("\0", "").split("/") if part not in ("", ".", "..")]


def shared_start(paths: list[list[str]]) -> list[str]:
    """The parts with which all the paths begin."""
    pairs = zip(min(paths, default=[]), max(paths, default=[]), strict=False)
    return [part for part, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]


@lru_cache(maxsize=4096)
def _spaced(folder: str) -> str:
    return " ".join(_WORD.findall(folder)).lower()
