"""Case lists: workbooks from a library that we do not read with, round trips, and corrupt files."""

import csv
import datetime
import io

import openpyxl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from oncoslice.core.errors import InputError
from oncoslice.datasets.case_list import read_rows
from oncoslice.datasets.discovery import find_cases

CLEAN = "case,t1ce,seg,patient\n007,s/a.nii,s/m.nii,P 1\nb,s/b.nii,,P 2\n"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("lists")


def write_workbook(path, customize=lambda book: None):
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("About").write(0, 0, "The glioma study")
        sheet = book.add_worksheet("Cases")
        sheet.merge_range(0, 0, 0, 3, "Exported by the registry")
        sheet.write_row(2, 1, ["Case ID", "T1c", "Surgery date"])
        sheet.write_number(3, 1, 7, book.add_format({"num_format": "000"}))
        sheet.write_formula(3, 2, '=TEXT(B4,"000")&".nii"', None, "007.nii")
        sheet.write_datetime(3, 3, datetime.date(2024, 1, 3), book.add_format({"num_format": "dd/mm/yy"}))
        sheet.write_row(5, 1, [20240101123.0, "b.nii", "n/a"])
        customize(book)
    return path


def test_workbook_cells_are_read_as_displayed(tmp_path):
    assert read_rows(write_workbook(tmp_path / "a.xlsx")) == [
        {"case": "007", "t1ce": "007.nii", "surgery_date": "2024-01-03"},
        {"case": "20240101123", "t1ce": "b.nii"},
    ]


def test_ambiguous_workbooks_are_rejected(tmp_path):
    def add_second_sheet(book):
        sheet = book.add_worksheet("Old")
        sheet.write_row(0, 0, ["case", "t1ce"])
        sheet.write_row(1, 0, ["x", "x.nii"])

    with pytest.raises(InputError, match="several sheets: Cases, Old"):
        read_rows(write_workbook(tmp_path / "a.xlsx", add_second_sheet))
    book = openpyxl.Workbook()
    for row in ["case", "t1ce"], ["a", '=A2&".nii"']:
        book.active.append(row)
    book.save(tmp_path / "b.xlsx")
    with pytest.raises(InputError, match=r"cell B2 .* no saved value"):
        read_rows(tmp_path / "b.xlsx")


def test_total_row_is_skipped_and_accents_are_normalized(tmp_path):
    (tmp_path / "\u00e9.nii").touch()
    (tmp_path / "a.csv").write_text("case,t1,age\n1,e\u0301.nii,50\nTotal,,50\n", encoding="utf-8")
    (case,) = find_cases(tmp_path / "a.csv").cases
    assert case.get_image_path("t1").exists()


word = st.text("abcXYZ019éüñß€", min_size=1, max_size=4)
cell = st.builds("{}{}{}".format, word, st.sampled_from(["", " ", ",", ";", '"', "\t", "|", "/"]), word)


@settings(max_examples=150)
@given(
    st.dictionaries(cell, cell, min_size=1, max_size=4),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_csv_round_trip(directory, cases, separator, encoding, ending, quoting):
    text = io.StringIO()
    rows = [("case", "t1"), *((name, f"{stem}.nii") for name, stem in cases.items())]
    csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting).writerows(rows)
    (directory / "a.csv").write_bytes(text.getvalue().encode(encoding))
    assert [tuple(row.values()) for row in read_rows(directory / "a.csv")] == rows[1:]


insertion = st.binary(max_size=6) | st.sampled_from(
    [b'"', b"\n", b",", b"\0", b"~/", b"case", b"\xff\xfe", b"x" * 5000]
)


@settings(max_examples=300)
@given(
    st.booleans(), st.lists(st.tuples(st.floats(0, 1), st.integers(0, 8), insertion), min_size=1, max_size=4)
)
def test_corrupt_list_returns_cases_or_input_error(directory, as_workbook, changes):
    if not (directory / "clean.xlsx").exists():
        write_workbook(directory / "clean.xlsx")
    data = bytearray((directory / "clean.xlsx").read_bytes() if as_workbook else CLEAN.encode())
    for position, length, inserted in changes:
        start = int(position * len(data))
        data[start : start + length] = inserted
    path = directory / ("fuzzed.xlsx" if as_workbook else "fuzzed.csv")
    path.write_bytes(data)
    try:
        names = [case.name for case in find_cases(path).cases]
    except InputError as error:
        assert path.name in str(error)
    else:
        assert names and all(names) and len(set(names)) == len(names)
