"""Parsing of the rows below a CSV file's header, with pandas."""

import io
import re
import warnings
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd

from uavsim.errors import InputError
from uavsim.io.csv_layout import CsvLayout
from uavsim.io.text import read_chunks


def parse_rows(path: Path, layout: CsvLayout, **read_options: Any) -> pd.DataFrame:
    """Return the rows by line number, with columns labelled by index. `read_options` are passed to `read_csv`."""
    column_count = len(layout.column_names)
    read_options |= {"header": None, "skip_blank_lines": False, "keep_default_na": False, "na_values": [""]}
    # A column may be numeric in one chunk and text in the next. CsvTable parses such a column again, as text.
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        try:
            with closing(_read_body(path, layout)) as chunks:
                stream = _ChunkStream(chunks)
                frame: pd.DataFrame = pd.read_csv(stream, sep=layout.separator, skipinitialspace=True, **read_options)
            frame = frame[1:]
            frame.index += layout.skip_line_count
            overlong_lines = list(frame[column_count].dropna().index[:1]) if column_count in frame else []
        except pd.errors.ParserError as error:
            if not (match := re.search(r"fields in line (\d+)", str(error))):
                raise InputError("has an unterminated quote. Close or remove it.", file=path) from None
            overlong_lines = [int(match[1]) - 1 + layout.skip_line_count]
    if overlong_lines:
        reason = f"line {overlong_lines[0]} has more cells than the first row, which has {column_count}."
        raise InputError(f"{reason} Quote cells that contain the separator, and write numbers as 1234.5.", file=path)
    return frame.drop(columns=column_count, errors="ignore")


def _read_body(path: Path, layout: CsvLayout) -> Generator[str]:
    """Yield the text below the header, with comments and repeated headers (of concatenated files) blanked."""
    # A dummy row with one extra cell sets the column count, and permits a trailing separator.
    yield layout.separator.join("0" * (len(layout.column_names) + 1)) + "\n"
    header = layout.header_line
    for chunk in read_chunks(path, layout.skip_line_count):
        # A single-character search is much faster than a substring search, and excludes purely numeric chunks.
        if header and max(header) in chunk and header in chunk:
            chunk = "\n".join("" if line.removeprefix("\ufeff") == header else line for line in chunk.split("\n"))
        if "#" in chunk:
            chunk = re.sub(rf"(?m)^#(?: .*|(?!N/A)[^{re.escape(layout.separator)}\n]*)$", "", chunk)
        yield chunk


class _ChunkStream(io.TextIOBase):
    """A file-like view of text chunks. `read` ignores `size`, as pandas accepts chunks of any length."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks = filter(None, chunks)

    def read(self, size: int | None = -1, /) -> str:
        return next(self._chunks, "")
