"""A pydicom dataset for the slices of a series, whose headers are nearly equal.

`dcmread` and the decoding of values take most of the time in which a series is read. Here, the common files
are scanned from a buffer, and a value that several files share is decoded once.
"""

import struct
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import pydicom
from pydicom import uid
from pydicom.charset import convert_encodings
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.dataelem import RawDataElement, convert_raw_data_element, empty_value_for_VR
from pydicom.dataset import FileDataset, FileMetaDataset
from pydicom.filereader import data_element_generator
from pydicom.tag import BaseTag
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32, STANDARD_VR
from pydicom.values import convert_string

DEFER_SIZE = 4096
"""Values of more bytes, such as the pixel data, are read on first access."""
BUFFER_SIZE = 2**14
"""The number of bytes that are read at once, which contain a typical header."""
CONTEXT_FREE_VRS = ("CS", "DS", "IS", "UI", "US")
"""Value representations whose decoding depends on no other attribute, such as the character set."""
_META_START = b"DICM\2\0\0\0UL\4\0"
"""The prefix, and the start of FileMetaInformationGroupLength."""
_ITEM_GROUP, _SEQUENCE_DELIMITER, _UNDEFINED_LENGTH = 0xFFFE, 0xFFFEE0DD, 0xFFFFFFFF
_OTHER_SYNTAXES = (None, uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian)


class _SharedValues(pydicom.Dataset):
    """Takes values from a cache that all datasets share, so they must not be modified in place."""

    def get(self, key: Any, default: Any = None) -> Any:
        """Return the value for a keyword, the element for a tag, or `default` if it is absent."""
        if not isinstance(key, str) or (tag := _get_tag(key)) is None:
            return super().get(key, default)
        if (element := self._dict.get(tag)) is None:
            return default
        if isinstance(element, RawDataElement) and element.value and _is_context_free(key, element.VR):
            return _decode_value(key, element.VR, element.value, element.is_little_endian)
        return self[tag].value

    def __getattr__(self, name: str) -> Any:
        value = self.get(name, ...) if _get_tag(name) is not None else ...
        return super().__getattr__(name) if value is ... else value


class _FileMeta(_SharedValues, FileMetaDataset):
    pass


class _Header(_SharedValues, FileDataset):
    pass


def parse_header(path: Path) -> FileDataset:
    """Parse a file as `dcmread(path, defer_size=DEFER_SIZE, force=True)` does, which raises the same errors.

    Args:
        path: The DICOM file.

    Returns:
        The dataset. Values that are read by keyword must not be modified in place.
    """
    with path.open("rb") as file:
        header = _parse_standard_file(file)
    return pydicom.dcmread(path, defer_size=DEFER_SIZE, force=True) if header is None else header


def _parse_standard_file(file: BinaryIO) -> FileDataset | None:
    """Return `None` unless the file has a preamble, and is little endian and encoded as it declares."""
    data = file.read(BUFFER_SIZE)
    if data[128:140] != _META_START:
        return None
    start = 144 + int.from_bytes(data[140:144], "little")
    meta_elements, end = _scan_elements(data[:start], 132, is_implicit=False)
    meta = _FileMeta(meta_elements)
    syntax, group, vr = meta.get("TransferSyntaxUID"), data[start : start + 2], data[start + 4 : start + 6]
    is_implicit = syntax == uid.ImplicitVRLittleEndian
    if end != start or max(meta_elements, key=int, default=0) >> 16 != 2 or syntax in _OTHER_SYNTAXES:
        return None
    if group != b"\x08\0" or len(vr) < 2 or is_implicit == (vr.isalpha() and vr.isupper()):
        return None
    elements, offset = _scan_elements(data, start, is_implicit)
    character_set = elements.get(_get_tag("SpecificCharacterSet"))
    encodings = convert_encodings(character_set and convert_string(character_set.value or b"", True))
    file.seek(offset)
    try:
        for element in data_element_generator(file, is_implicit, True, None, DEFER_SIZE, encodings):
            scanned, offset = _scan_elements(data, file.tell(), is_implicit)
            elements |= {element.tag: element, **scanned}
            file.seek(offset)
    except (EOFError, NotImplementedError):  # `dcmread` returns the elements before the error.
        return None
    if elements.get(_get_tag("SpecificCharacterSet")) is not character_set:
        return None
    header = _Header(file.name, elements, data[:128], meta, is_implicit, True)
    header.set_original_encoding(is_implicit, True, encodings)
    return header


def _scan_elements(data: bytes, offset: int, is_implicit: bool) -> tuple[dict[Any, Any], int]:
    """Return the raw elements from `offset` on, and the offset of the first one that is left to pydicom.

    That is one that ends beyond `data`, is deferred or encapsulated, or is not encoded as the standard says.
    """
    elements: dict[Any, Any] = {}
    with suppress(struct.error, ValueError):
        while True:
            tag, vr, length, start = _unpack_element(data, offset, is_implicit)
            if length == _UNDEFINED_LENGTH and vr in ("SQ", None) and tag >> 16 < 0x7FE0:
                end = _skip_sequence(data, start, is_implicit)
                vr, length = "SQ", end - 8 - start  # Its items are then parsed on first access only.
            elif length > DEFER_SIZE or (end := start + length) > len(data) or tag >> 16 == _ITEM_GROUP:
                break
            value: Any = data[start : start + length] if length else empty_value_for_VR(vr, raw=True)
            elements[tag], offset = RawDataElement(tag, vr, length, value, start, is_implicit, True), end
    return elements, offset


def _skip_sequence(data: bytes, offset: int, is_implicit: bool) -> int:
    """Return the offset after the delimiter of the sequence whose items start at `offset`."""
    depth = 1
    while depth:
        tag, vr, length, offset = _unpack_element(data, offset, is_implicit)
        if length != _UNDEFINED_LENGTH:
            offset += length
            depth -= int(tag) == _SEQUENCE_DELIMITER
        elif vr not in ("SQ", None):
            raise ValueError(f"A nested element of undefined length has the VR {vr}, expected SQ.")
        elif tag >> 16 != _ITEM_GROUP:
            depth += 1
    return offset


def _unpack_element(data: bytes, offset: int, is_implicit: bool) -> tuple[BaseTag, str | None, int, int]:
    """Return the tag, the explicit VR, the length and the value's offset of the element at `offset`."""
    tag, vr, length_format = _decode_prefix(data[offset : offset + (4 if is_implicit else 6)])
    return tag, vr, length_format.unpack_from(data, offset)[0], offset + length_format.size


@lru_cache(maxsize=4096)
def _decode_prefix(prefix: bytes) -> tuple[BaseTag, str | None, struct.Struct]:
    """Return an element's tag, its explicit VR, and the format of its length."""
    group, number = struct.unpack_from("<2H", prefix)
    vr = None if group == _ITEM_GROUP else prefix[4:].decode("latin-1") or None
    if vr is not None and vr not in STANDARD_VR:
        raise ValueError(f"Invalid VR {vr!r}.")
    length_format = "<4xL" if vr is None else "<8xL" if vr in EXPLICIT_VR_LENGTH_32 else "<6xH"
    return _intern_tag(group << 16 | number), vr, struct.Struct(length_format)


_intern_tag = lru_cache(maxsize=4096)(BaseTag)
"""A dictionary finds an identical key without calling `BaseTag.__eq__`."""


@cache
def _get_tag(keyword: str) -> BaseTag | None:
    return None if (tag := tag_for_keyword(keyword)) is None else _intern_tag(tag)


@cache
def _is_context_free(keyword: str, vr: str | None) -> bool:
    return dictionary_VR(keyword) in CONTEXT_FREE_VRS and vr in (None, dictionary_VR(keyword))


@lru_cache(maxsize=4096)
def _decode_value(keyword: str, vr: str | None, value: bytes, is_little_endian: bool) -> Any:
    element = RawDataElement(pydicom.tag.Tag(keyword), vr, len(value), value, 0, vr is None, is_little_endian)
    return convert_raw_data_element(element).value
