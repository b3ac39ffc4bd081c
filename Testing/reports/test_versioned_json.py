import pytest

from oncoslice.core.errors import InputError
from oncoslice.core.versioned_json import (
    CorruptJsonError,
    parse_versioned_json,
    read_versioned_json,
    write_json,
)


def test_written_object_is_read_back(tmp_path):
    content = {"format": 1, "name": "Müller"}
    write_json(tmp_path / "new" / "record.json", content)
    assert read_versioned_json(tmp_path / "new" / "record.json", 1) == content


def test_failed_write_keeps_previous_content(tmp_path):
    write_json(tmp_path / "record.json", {"format": 1})
    with pytest.raises(TypeError):
        write_json(tmp_path / "record.json", {"format": object()})
    assert read_versioned_json(tmp_path / "record.json", 1) == {"format": 1}


def test_newer_version_is_rejected_and_not_reported_as_corrupt():
    with pytest.raises(InputError, match=r"card\.json has format 3.*up to 2\. Update OncoSlice") as error:
        parse_versioned_json('{"version": 3}', 2, "card.json", "version")
    assert not isinstance(error.value, CorruptJsonError)


@pytest.mark.parametrize("text", [b"", b"\xff", b"[]", b"{}", b'{"format": "1"}', b'{"format": true}'])
def test_corrupt_text_is_rejected(text):
    with pytest.raises(CorruptJsonError, match=r"record\.json is damaged"):
        parse_versioned_json(text, 1, "record.json")


def test_default_version_makes_version_key_optional():
    assert parse_versioned_json("{}", 1, "card.json", default_version=1) == {}
