"""How the pictures that this program writes are told from the user's own, wherever they end up.

They name the program in a comment near their start. The comment is padded so that the file's size
leaves a fixed remainder. A listing then rules out all but 0.4% of other files, which stay unopened.
"""

PNG_SIGNATURE = b"Software\0saliency"
JPEG_SIGNATURE = b"Written by saliency"
_MODULUS, _REMAINDER = 251, 97  # prime, so that uncompressed pictures share no such remainder
HEAD_BYTES = 64


def padded(signature: bytes, other_bytes: int) -> bytes:
    """The comment for a file that has `other_bytes` beside it."""
    return signature + b" " * ((_REMAINDER - other_bytes - len(signature)) % _MODULUS)


def may_be_signed(size: int) -> bool:
    return size % _MODULUS == _REMAINDER


def is_signed(data: bytes) -> bool:
    return PNG_SIGNATURE in data[:HEAD_BYTES] or JPEG_SIGNATURE in data[:HEAD_BYTES]
