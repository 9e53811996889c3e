"""Telling a data set's masks from its images.

Names decide where they can. A few files are opened only where a folder of plain photographs could
have the same names: "a.png" beside "a.jpg", "face_mask.jpg", or a folder "Mustang GT".
"""

from collections import defaultdict
from collections.abc import Collection
from functools import partial
from itertools import compress
from operator import lt
from typing import NamedTuple

from storage.datasets import words
from storage.datasets.findings import EXAMPLE, Findings
from storage.datasets.folders import File, Files, folders_of, real_path, without_aliases
from storage.datasets.matching import Match, match_across, match_beside, match_once
from storage.datasets.poll import Poll
from storage.errors import BadInput
from storage.folder.inputs import read_input, read_start
from storage.overlap import overlapped
from storage.signature import HEAD_BYTES, is_signed, is_signed_at_its_end, may_be_signed


class Layout(NamedTuple):
    images: Files
    masks: Files
    match: Match
    findings: Findings


def find_layout(root: str, files: Files, poll: Poll) -> Layout:
    suspects, findings = [file for file in files if may_be_signed(file.size)], Findings()
    ours = list(compress(suspects, overlapped(root, _is_signed, (root + f.path for f in suspects))))
    files = _less(files, ours)
    depths = _depth_maps(files, poll)
    findings.note(f"Depth maps left out ({EXAMPLE})", len(depths), (file.path for file in depths))
    masks = _in_mask_folders(root, files := _less(files, depths), poll)
    others = _other_truths(masks, poll)
    note = f"Edge and instance maps left out ({EXAMPLE})"
    findings.note(note, len(others), (file.path for file in others))
    files, masks = _less(files, others), _less(masks, others)
    masks += _beside_images(root, _less(files, masks), poll)
    images = [file for file in _less(files, masks) if words.extension(file.name) != "npy"]
    if poll.any(images):
        note = f"Pictures left out that saliency wrote ({EXAMPLE})"
        findings.note(note, len(ours), (file.path for file in ours))
    else:  # earlier results may be a run's images, but never its ground truth
        images = ours
    extra = _beside_image_folders(images, masks, poll)
    note = f"Pictures left out beside the image folder ({EXAMPLE})"
    findings.note(note, len(extra), (file.path for file in extra))
    repeats = _repeats(root, images := _less(images, extra), masks, poll)
    findings.note("Images left out that are links to others", len(repeats))
    masks, match = match_once([images := _less(images, repeats)], root, masks, poll)
    findings.note("Masks that belong to no image", len(masks) - sum(map(bool, match)))
    return Layout(images, masks, match, findings)


def _less(files: Files, others: Collection[File]) -> Files:
    unwanted = set(others)
    return [file for file in files if file not in unwanted] if others else files


def _depth_maps(files: Files, poll: Poll) -> Files:
    """Named as such by their folder or their suffix, if there are other pictures of their names."""
    named = {at for at in folders_of(files) if any(map(words.names_depth, words.plain_parts(at)))}
    marked = [f for f in files if f.folder in named or words.DEPTH_SUFFIX.search(f.name)]
    if not poll.any(marked):
        return []
    others = {words.bare_stem(file.name) for file in _less(files, marked)}
    paired = poll.union(
        {f.folder for f in marked if words.bare_stem(words.DEPTH_SUFFIX.sub("", f.name)) in others}
    )
    return [file for file in marked if file.folder in paired]


def _other_truths(masks: Files, poll: Poll) -> Files:
    """Those in "GT_Edge" and the like, where the objects' masks lie beside that folder."""
    splits = {folder: _split_at_masks(folder) for folder in folders_of(masks)}
    others = {folder for folder, (_, name) in splits.items() if words.names_other_truth(name)}
    if not poll.any(others):
        return []
    homes = poll.union({splits[folder][0] for folder in splits.keys() - others})
    return [file for file in masks if file.folder in others and splits[file.folder][0] in homes]


def _beside_image_folders(images: Files, masks: Files, poll: Poll) -> Files:
    """Where a folder holds one folder of images and one of masks, all else is previews or maps."""
    with_masks = {home for home, name in map(_split_at_masks, folders_of(masks)) if name}
    above = {folder: _above_image_folders(folder) for folder in folders_of(images)}
    with_images = {home for homes in above.values() for home in homes}
    others = {folder: tuple(words.plain_parts(folder)) for folder in above if not above[folder]}
    if not (poll.any(with_masks) and poll.any(with_images) and poll.any(others)):
        return []
    homes = poll.union(with_masks) & poll.union(with_images)
    extra = {
        at for at, path in others.items() if any(path[:n] in homes for n in range(len(path) + 1))
    }
    return [file for file in images if file.folder in extra]


def _repeats(root: str, images: Files, masks: Files, poll: Poll) -> set[File]:
    """The images that are others by another path, and have no mask of their own."""
    repeats = {*_less(images, without_aliases(root, images)), *_links_to_others(root, images, poll)}
    if poll.any(masks) and poll.any(repeats):
        masks = without_aliases(root, masks)
        taken = {fit[:1] for fit in match_across(_less(images, repeats), masks, poll)} | {()}
        has_own = (fit[:1] not in taken for fit in match_across(images, masks, poll))
        repeats.difference_update(compress(images, has_own))
    return repeats


def _links_to_others(root: str, files: Files, poll: Poll) -> Files:
    """Links to one file elsewhere stay, since DVC and git-annex keep equal files only once."""
    links = [file for file in files if file.is_link]
    if not (poll.any(links) and poll.any(len(links) < len(files))):
        return []
    real = {folder: real_path(root + folder) for folder in folders_of(files)}
    plain = {f"{real[file.folder]}/{file.name}" for file in files if not file.is_link}
    targets = {link: real_path(root + link.path) for link in links}
    listed = poll.union(plain & poll.union(targets.values()))
    return [link for link in links if targets[link] in listed]


def _is_signed(url: str) -> bool:
    try:
        head = read_start(url, HEAD_BYTES)
        return is_signed(read_input(url) if is_signed_at_its_end(head) else head)
    except (BadInput, FileNotFoundError):
        return False


def _in_mask_folders(root: str, files: Files, poll: Poll) -> Files:
    """A folder's name is believed, unless its files are JPEGs or belong to no image."""
    names = {folder: _split_at_masks(folder)[1] for folder in folders_of(files)}
    groups, masks = defaultdict(list), []
    for file in files:
        groups[names[file.folder]].append(file)
    for name in sorted(poll.union(set(groups) - {""})):
        group = groups[name]
        jpeg_lead = sum(1 if words.is_jpeg(file.name) else -1 for file in group)
        sample = group[:: max(1, len(group) // 100)]
        is_believed = not poll.ask(jpeg_lead, partial(lt, 0)) and poll.any(
            any(match_across(groups[""], sample, Poll()))
        )
        if is_believed or poll.any(_like_masks(root, group)):
            masks += group
    return masks


def _beside_images(root: str, files: Files, poll: Poll) -> Files:
    """The masks among their images, as "a_mask.png" or as "a.png" beside "a.jpg"."""
    marked = [file for file in files if words.MASK_NAME.search(file.name)]
    jpegs = [file for file in files if words.is_jpeg(file.name)]
    masks: Files = []
    for images, others in (
        (_less(files, marked), marked),
        (_less(jpegs, marked), _less(files, jpegs)),
    ):
        if poll.any(candidates := _less(others, masks)) and poll.any(images):
            paired = {file for fit in match_beside(images, candidates) for file in fit}
            masks += _like_masks(root, paired)
            # Where masks lie among images, so may some whose image is gone.
            if poll.any(single := _less(candidates, paired)):
                folders = poll.union(folders_of(masks))
                masks += _like_masks(root, [file for file in single if file.folder in folders])
    return masks


def _like_masks(root: str, files: Collection[File]) -> Files:
    """Opens the first, middle and last file. Only where those disagree is each half judged."""
    if not (files := sorted(files)):
        return []
    sample = {files[0], files[(len(files) - 1) // 2], files[-1]}
    seen = {_looks_like_mask(root + file.path) for file in sample} - {None}
    if len(seen) > 1:
        half = (len(files) + 1) // 2
        return _like_masks(root, files[:half]) + _like_masks(root, files[half:])
    return [] if seen == {False} else files  # a file that cannot be read is what its name says


def _looks_like_mask(url: str) -> bool | None:
    from storage.decoding.decode import looks_like_mask  # most scans need no decoder

    try:
        data = read_input(url)
        return not is_signed(data) and looks_like_mask(data)
    except (BadInput, FileNotFoundError):
        return None


def _split_at_masks(folder: str) -> tuple[tuple[str, ...], str]:
    """The folders above the first that is named for masks, and its name, or else ""."""
    parts = words.plain_parts(folder)
    for depth, part in enumerate(parts):
        # "Mustang GT/images" holds images, whatever the data set is called.
        if words.names_masks(part) and not any(map(words.names_images, parts[depth:])):
            return tuple(parts[:depth]), part
    return tuple(parts), ""


def _above_image_folders(folder: str) -> list[tuple[str, ...]]:
    parts = words.plain_parts(folder)
    return [tuple(parts[:depth]) for depth, part in enumerate(parts) if words.names_images(part)]
