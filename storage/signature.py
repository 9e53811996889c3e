"""How the pictures that this program writes are told from the user's own, wherever they end up.

They name the program in a comment, near the start or, in WebP and AVIF, at the end. It is padded
so that the file's size leaves a fixed remainder. A listing then rules out all but 0.4% of other
files, which stay unopened.
"""

PNG_SIGNATURE = b"Software\0saliency"
SIGNATURE = b"Written by saliency"  # in every other format
_MODULUS, _REMAINDER = 251, 97  # prime, so that uncompressed pictures share no such remainder
HEAD_BYTES = 64
_TAIL_BYTES = 2 * _MODULUS + HEAD_BYTES


def padded(signature: bytes, other_bytes: int, *, even: bool = False) -> bytes:
    """The comment for a file that has `other_bytes` beside it, of `even` length if need be."""
    comment = signature + b" " * ((_REMAINDER - other_bytes - len(signature)) % _MODULUS)
    return comment + b" " * _MODULUS * (even and len(comment) % 2)


def may_be_signed(size: int) -> bool:
    return size % _MODULUS == _REMAINDER


def is_signed_at_its_end(head: bytes) -> bool:
    """Whether the format is one for which `is_signed` needs more than `HEAD_BYTES`."""
    return head[8:12] in (b"WEBP", b"avif")


def is_signed(data: bytes) -> bool:
    if is_signed_at_its_end(data):
        return SIGNATURE in data[-_TAIL_BYTES:]
    return PNG_SIGNATURE in data[:HEAD_BYTES] or SIGNATURE in data[:HEAD_BYTES]
