"""The header parser, against `dcmread`."""

from pathlib import Path

import pydicom
import pytest
from pydicom import uid

from imaging.dicom_files import make_item
from oncoslice.imaging.dicom import header

PYDICOM_DATA = Path(pydicom.__file__).parent / "data"
pytestmark = pytest.mark.filterwarnings("ignore")


def describe(dataset):
    """Each value by keyword, which uses the cache, and then every nested element."""
    values = [
        repr(getattr(dataset, key)) for key in dataset.dir() if pydicom.datadict.dictionary_VR(key) != "SQ"
    ]
    elements = [(e.tag, e.VR, len(e.value) if e.VR == "SQ" else e.value) for e in dataset.iterall()]
    return values, elements, list(dataset.file_meta), dataset.original_encoding


def read_outcome(read, path):
    try:
        return describe(read(path))
    except Exception:
        return "error"


def check_file(path):
    expected = read_outcome(
        lambda path: pydicom.dcmread(path, defer_size=header.DEFER_SIZE, force=True), path
    )
    assert read_outcome(header.parse_header, path) == expected, path.name
    return expected


def test_pydicom_sample_files_are_parsed_identically():
    paths = [path for path in PYDICOM_DATA.glob("*_files/*.dcm") if path.stat().st_size < 50_000]
    assert sum(check_file(path) != "error" for path in paths) > 50


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_nested_sequences_at_every_buffer_size_and_truncation(tmp_path, monkeypatch, syntax):
    inner = make_item(CodeMeaning="\u5c71", ContentSequence=[])
    outer = make_item(ContentSequence=[inner, make_item(CodeValue="1")])
    file = make_item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=uid.MRImageStorage,
        SOPInstanceUID="1.2",
        ReferencedStudySequence=[outer],
        PatientName="\u5c71^\u00e9",
        SliceThickness=None,
        Rows=3,
    )
    inner.is_undefined_length_sequence_item = outer.is_undefined_length_sequence_item = True
    for element in file.iterall():
        element.is_undefined_length = element.VR == "SQ"
    file.file_meta = pydicom.FileMetaDataset(make_item(TransferSyntaxUID=syntax))
    file.save_as(path := tmp_path / "file.dcm", enforce_file_format=True)
    assert header.parse_header(path).get_item("ReferencedStudySequence").is_raw
    content = path.read_bytes()
    for size in range(130, len(content), 3):
        (truncated := tmp_path / f"{size}.dcm").write_bytes(content[:size])
        check_file(truncated)
        with monkeypatch.context() as patch:
            patch.setattr(header, "BUFFER_SIZE", size)
            assert check_file(path) != "error"
