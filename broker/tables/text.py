"""Delimited text, as people and spreadsheets save it."""

import csv
import io
import itertools
import statistics
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from broker.errors import InputError
from broker.tables.table import chosen_columns

_DELIMITERS = ",;\t| "
_HEAD_BYTES = 1 << 20  # the Gaia archive's bulk files open with a thousand lines of comments
_SAMPLE_LINES = 60
_BLOCK_BYTES = 1 << 24
_IRREGULAR_ROWS = 100_000  # read at a time
NOT_UTF8 = "not UTF-8 text; save it as CSV UTF-8"


def text_blocks(path: Path, wanted: set[str] | None) -> Iterator["pa.Table"]:
    """Arrow reads regular rows ten times faster than the csv module, which forgives more."""
    with pa.input_stream(path) as stream:
        head = stream.read(_HEAD_BYTES)
    raw_lines = head.splitlines(keepends=True)[: -1 if len(head) == _HEAD_BYTES else None]
    lines = [line.decode("utf-8-sig") for line in raw_lines]
    start, delimiter, names = _find_header(path, lines)
    chosen = set(chosen_columns(names, wanted))
    kept = {index: name for index, name in enumerate(names) if name and name in chosen}
    if not kept:
        raise InputError(f"{path.name}: the table has no column names")
    yield pa.Table.from_arrays([pa.array([], pa.string())] * len(kept), list(kept.values()))
    rows = lines[start:]
    regular = all(len(row) in {0, len(names)} for row in csv.reader(rows, delimiter=delimiter))
    offset, done = sum(map(len, raw_lines[:start])), 0
    # The header is read as a row too, and dropped, because Arrow refuses an empty stream.
    if regular and not any(f'{delimiter} "' in row for row in rows):
        with pa.input_stream(path) as stream, suppress(pa.ArrowInvalid):  # an irregular row further down
            stream.read(offset)
            for columns in _regular_rows(stream, delimiter, len(names), list(kept)):
                done += len(columns[0])
                yield _only_data(pa.Table.from_arrays(columns, list(kept.values())))
            return
    with pa.input_stream(path) as stream:
        stream.read(offset)
        for columns in _irregular_rows(stream, delimiter, names, list(kept), done):
            yield _only_data(pa.Table.from_arrays(columns, list(kept.values())))


def _regular_rows(
    stream: "pa.NativeFile", delimiter: str, width: int, kept: Sequence[int]
) -> Iterator[list["pa.Array"]]:
    # No Python handler for odd rows: Arrow's threads can outlive the interpreter with it, and then abort.
    keys = [str(index) for index in range(width)]  # names may be repeated or empty
    for batch in pyarrow.csv.open_csv(
        stream,
        pyarrow.csv.ReadOptions(column_names=keys, block_size=_BLOCK_BYTES, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(keys, pa.string()), include_columns=[keys[index] for index in kept]
        ),
    ):
        yield batch.columns


def _irregular_rows(
    stream: "pa.NativeFile", delimiter: str, names: Sequence[str], kept: Sequence[int], skipped: int
) -> Iterator[list["pa.Array"]]:
    """Rows with comments between them, empty cells too many at their end, or spaces that line them up."""
    lines = (line.lstrip(" ") for line in io.TextIOWrapper(stream, "utf-8-sig", newline=""))
    rows = itertools.islice(
        filter(None, csv.reader(lines, delimiter=delimiter, skipinitialspace=True)), skipped, None
    )
    while batch := list(itertools.islice(rows, _IRREGULAR_ROWS)):
        filled = [row for row in batch if any(map(str.strip, row))]
        filled = [row for row in filled if len(row) == len(names) or not row[0].startswith("#")]
        for row in filled:
            if any(map(str.strip, row[len(names) :])) or any(names[len(row) :]):
                line = delimiter.join(row)[:60]
                raise csv.Error(f"the row {line!r} has {len(row)} cells, but the header has {len(names)}")
        yield [pa.array([row[index] for row in filled], pa.string()) for index in kept]


def _find_header(path: Path, lines: Sequence[str]) -> tuple[int, str, list[str]]:
    """The header's line, the delimiter and the names. Titles and comments above it have fewer cells."""
    uncommented = (at for at, line in enumerate(lines) if line.strip() and not line.startswith(("#", "sep=")))
    sample = list(itertools.islice(uncommented, _SAMPLE_LINES))
    if not sample:
        raise InputError(f"{path.name}: the table is empty")
    if any("\0" in lines[at] for at in sample):
        raise InputError(f"{path.name}: {NOT_UTF8}")
    most_alike, start, chosen = 0, sample[0], ","
    for delimiter in _DELIMITERS:
        rows = [_cells(lines[at], delimiter) for at in sample]
        widths = [max((place for place, cell in enumerate(row, 1) if cell), default=0) for row in rows]
        usual = statistics.median_high([width for width in widths if width > 1] or [2])
        header = next((number for number, width in enumerate(widths) if width >= usual), len(rows))
        alike = sum(len(row) == len(rows[header]) for row in rows[header:])
        if alike > most_alike and not (delimiter == " " and most_alike):
            most_alike, start, chosen = alike, sample[header], delimiter
    return start, chosen, _cells(lines[start], chosen)


def _cells(line: str, delimiter: str) -> list[str]:
    row = next(csv.reader([line.rstrip("\r\n")], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in row]


def _only_data(block: "pa.Table") -> "pa.Table":
    """Without empty or ruled rows, comments, and the header, which joining two files repeats."""
    blank = is_header = pa.scalar(True)
    for name, column in zip(block.column_names, block.columns, strict=True):
        cells = pc.utf8_trim(column, ' \t"-\N{NO-BREAK SPACE}\ufeff')
        blank, is_header = pc.and_(blank, pc.equal(cells, "")), pc.and_(is_header, pc.equal(cells, name))
    is_comment = pc.starts_with(block.column(0), "# ")
    return block.filter(pc.invert(pc.or_(pc.or_(blank, is_header), is_comment)))
