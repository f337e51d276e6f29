"""Reads CSV and its relatives as text cells, one block of lines at a time."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TextIO

import polars as pl

from privatizer.data.dialect import FORMULA, SAMPLE_ROWS, find_header, find_separator
from privatizer.data.limits import MAX_LINE
from privatizer.errors import InputError

BLOCK = 16_000_000  # characters


class DelimitedFile:
    """A text table. Its columns come numbered; `names` holds the header."""

    def __init__(self, path: Path, names: Sequence[str] | None) -> None:
        self._path = path
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
        with self._open() as file:
            lines = io.StringIO(file.read(MAX_LINE // 4) + self._rest_of_line(file))
        sample = list(islice(lines, 5 * SAMPLE_ROWS))
        self.separator = find_separator(sample[:SAMPLE_ROWS])
        reader = csv.reader(sample, delimiter=self.separator, skipinitialspace=True)
        rows = [(row, reader.line_num) for row in islice(reader, SAMPLE_ROWS)]
        header = find_header([row for row, _ in rows], names, str(path))
        self.names = header.names
        self._lines_above = rows[header.skip - 1][1] if header.skip else 0
        self._schema = {str(i): pl.String for i in range(len(self.names))}

    def blocks(self) -> Iterator[pl.DataFrame]:
        """Trimmed text cells, null where empty."""
        with self._open() as file:
            for _ in range(self._lines_above):
                file.readline()
            line = self._lines_above
            while block := self._next_block(file):
                frame = self._parse_regular(block)
                if frame is None:
                    frame = self._parse_by_row(block, line)
                line += block.count("\n")
                yield _cleaned(frame, block)

    def _open(self) -> TextIO:
        return self._path.open(encoding="utf-8-sig")

    def _rest_of_line(self, file: TextIO) -> str:
        rest = file.readline(MAX_LINE)
        if len(rest) == MAX_LINE:
            raise InputError(
                f"{self._path} has a line of over {MAX_LINE:,} characters, which is the limit. "
                "Check that it is a table with one record a line."
            )
        return rest

    def _next_block(self, file: TextIO) -> str:
        """Whole rows: a block goes on while a quoted cell is open."""
        parts = [file.read(BLOCK), self._rest_of_line(file)]
        quotes, extra = sum(part.count('"') for part in parts if '"' in part), 0
        while quotes % 2 and extra < MAX_LINE and (line := self._rest_of_line(file)):
            parts.append(line)
            quotes, extra = quotes + line.count('"'), extra + len(line)
        return "".join(parts)

    def _parse_regular(self, block: str) -> pl.DataFrame | None:
        """Polars' reading, or None if the block has blank, ragged or loosely quoted rows."""
        quoted = '"' in block
        if quoted and (f'{self.separator} "' in block or block.count('"') % 2):
            return None
        try:
            frame = pl.read_csv(
                f"{self.separator.join(self._schema)}\n{block}".encode(),
                separator=self.separator,
                schema=self._schema,
            )
        except pl.exceptions.PolarsError:
            return None
        if frame.to_series(-1).has_nulls():  # Polars pads a short row without a word
            between = block.count(self.separator)
            if quoted:
                inside = pl.all().str.count_matches(self.separator, literal=True).sum()
                between -= sum(frame.select(inside).row(0))
            if between != frame.height * (frame.width - 1):
                return None
        return frame

    def _parse_by_row(self, block: str, lines_before: int) -> pl.DataFrame:
        width, rows = len(self.names), []
        named = max(i for i, name in enumerate(self.names) if name) + 1
        reader = csv.reader(
            io.StringIO(block), delimiter=self.separator, skipinitialspace=True, strict=True
        )
        line = lines_before + 1
        try:
            for row in reader:
                if len(row) == width:
                    rows.append(row)
                elif width == 1 or "".join(row).strip():
                    if 0 < len(row) < named or "".join(row[width:]).strip():
                        raise InputError(
                            f"{self._path}, line {line}: {len(row)} cells where the table has "
                            f"{width} columns ({self.separator.join(row)[:40]!r}). Complete or "
                            "remove the line, and put quotes around any cell that contains "
                            f"{self.separator!r}."
                        )
                    rows.append((row + [""] * width)[:width])
                line = lines_before + reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{self._path}, line {line}: a quoted cell is not closed properly ({error}). "
                'Close it, and write a quote inside a cell as "".'
            ) from error
        frame = pl.DataFrame(rows, schema=self._schema, orient="row")
        return frame.select(pl.all().replace("", None))


def _cleaned(frame: pl.DataFrame, block: str) -> pl.DataFrame:
    cells = pl.all()
    if " " in block or '"' in block:
        cells = cells.str.strip_chars().replace("", None)
    if "'" in block:
        cells = cells.str.replace(f"^'({FORMULA})", "${1}")
    return frame.select(cells)
