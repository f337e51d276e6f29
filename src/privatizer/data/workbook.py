"""Reads the table in an Excel workbook."""

import logging
import zipfile
from collections.abc import Sequence
from pathlib import Path

import fastexcel
import polars as pl

from privatizer.data.dialect import SAMPLE_ROWS, check_width, find_header
from privatizer.data.limits import MAX_WORKBOOK_BYTES
from privatizer.errors import InputError

# Without a handler, fastexcel prints a warning for every empty column.
logging.getLogger("fastexcel").addHandler(logging.NullHandler())

_NOTES_RATIO = 5  # a sheet this many times smaller than the largest holds notes


def read_workbook(path: Path, names: Sequence[str] | None) -> tuple[pl.DataFrame, list[str]]:
    """The cells below the header of the workbook's one table, and the header."""
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > MAX_WORKBOOK_BYTES:
            raise InputError(
                f"{path} unpacks to {unpacked:,} bytes and the limit is {MAX_WORKBOOK_BYTES:,}. "
                "Save it as CSV."
            )
        book = fastexcel.read_excel(path)
        sheet = _main_sheet(book, path)
        check_width(sheet.width, str(path))
        top = sheet.to_polars().fill_null("").rows() if sheet.width else []
        header = find_header(top, names, str(path))
        if header.skip >= sheet.total_height:
            return pl.DataFrame(), header.names
        cells = book.load_sheet(
            sheet.name, header_row=None, skip_rows=header.skip, schema_sample_rows=None
        ).to_polars()
    except (zipfile.BadZipFile, fastexcel.FastExcelError) as error:
        raise InputError(
            f"{path} is not a readable Excel workbook ({error}). Save it again as .xlsx or CSV."
        ) from error
    return cells.with_columns(pl.col(pl.String).str.strip_chars().replace("", None)), header.names


def _main_sheet(book: fastexcel.ExcelReader, path: Path) -> fastexcel.ExcelSheet:
    sheets = [
        book.load_sheet(name, header_row=None, skip_rows=0, n_rows=SAMPLE_ROWS, dtypes="string")
        for name in book.sheet_names
    ]
    sheets = [sheet for sheet in sheets if sheet.visible == "visible"] or sheets
    largest = max(sheets, key=_cells)
    rivals = [sheet.name for sheet in sheets if _cells(sheet) * _NOTES_RATIO > _cells(largest)]
    if len(rivals) > 1:
        raise InputError(
            f"{path} has tables on several sheets: {rivals}. Save the one to use as its own file."
        )
    return largest


def _cells(sheet: fastexcel.ExcelSheet) -> int:
    return sheet.total_height * sheet.width
