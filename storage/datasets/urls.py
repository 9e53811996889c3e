"""An Arrow column of URLs that stores each folder once."""

from typing import Any

import pyarrow as pa

from storage.arrow import from_texts


class UrlArray(pa.ExtensionArray):
    def to_pylist(self, **_: Any) -> list[str | None]:
        folders, files = self.storage.flatten()
        pairs = zip(folders.dictionary_decode().to_pylist(), files.to_pylist(), strict=True)
        return [None if file is None else folder + file for folder, file in pairs]


class UrlScalar(pa.ExtensionScalar):
    def as_py(self, **_: Any) -> str | None:
        return "".join(self.value.as_py().values()) if self.is_valid else None


class UrlType(pa.ExtensionType):
    """A URL whose folder is stored once for all its files. Python sees it as a plain string."""

    def __init__(self) -> None:
        fields = [("folder", pa.dictionary(pa.int32(), pa.string())), ("file", pa.string())]
        super().__init__(pa.struct(fields), "saliency.url")

    def __arrow_ext_serialize__(self) -> bytes:
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type: pa.DataType, serialized: bytes) -> "UrlType":
        return cls()

    def __arrow_ext_class__(self) -> type[UrlArray]:
        return UrlArray

    def __arrow_ext_scalar_class__(self) -> type[UrlScalar]:
        return UrlScalar


def url_column(folders: list[str], folder_of: pa.Array, files: pa.Array) -> pa.Array:
    folder = pa.DictionaryArray.from_arrays(folder_of, from_texts(folders))
    parts = pa.StructArray.from_arrays([folder, files], ["folder", "file"], mask=files.is_null())
    return pa.ExtensionArray.from_storage(UrlType(), parts)
