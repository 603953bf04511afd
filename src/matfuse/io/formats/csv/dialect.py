"""Finding out from its first lines how a CSV file is laid out: separator, title, header, decimal mark."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from itertools import dropwhile, islice

from matfuse.io.description import Damage, Description
from matfuse.io.formats.csv.records import BLANKS, Record, records
from matfuse.io.lines import TextFile, decode
from matfuse.values.spellings import MISSING, NUMBER, quoted

SEPARATORS = (",", ";", "\t", "|")
RECORDS_SAMPLED = 1000
MOST_COLUMNS_PARSED_APART = 10_000
META_IMPUTED, META_DISTINCT = "#Meta·MV", "#Meta·ND"

# A number with each decimal mark, whose thousands may be grouped by the other mark, a space or an apostrophe.
GROUP_MARKS = {".": ", '\u00a0\u202f", ",": ". '\u00a0\u202f"}
WRITTEN_WITH = {
    mark: rf"^[+-]?(([0-9]+|[1-9][0-9]{{0,2}}([{groups}][0-9]{{3}})+)([{mark}][0-9]*)?|[{mark}][0-9]+)"
    r"([eE][+-]?[0-9]+)?$"
    for mark, groups in GROUP_MARKS.items()
}
IS_WRITTEN_WITH = {mark: re.compile(pattern).match for mark, pattern in WRITTEN_WITH.items()}
IS_NUMBER = re.compile(NUMBER).match


@dataclass(frozen=True)
class Dialect:
    sep: str
    width: int  # the fields of a record
    has_spare_field: bool  # every record ends in a separator
    start: int  # the offset of the first row of cells
    names: list[str] | None
    decimal: str | None  # None: a point, for want of any sign
    numeric: frozenset[int]  # a frame's string columns that hold numbers
    imputed: list[str] | None
    distinct: list[str] | None
    bytes_per_row: float
    filler: bytes  # rows of nothing but these at the end of the file are dropped

    @property
    def cols(self) -> int:
        return self.width - self.has_spare_field

    @property
    def is_wide(self) -> bool:
        return self.width > MOST_COLUMNS_PARSED_APART


def is_numeric(field: str) -> bool:
    return bool(IS_NUMBER(field) or IS_WRITTEN_WITH["."](field) or IS_WRITTEN_WITH[","](field))


def sniff(source: Description, file: TextFile) -> Dialect:
    """Raises `Damage` for a file that can be read in two ways."""
    sample = file.sample(source.skip or 0)
    lines = sample.splitlines(keepends=True)
    skipped, sep = min(source.skip or 0, len(lines)), source.sep
    if lines and (declared := re.fullmatch(rb'"?sep=([ -~\t])"?\s*', lines[0])):  # Excel's convention
        skipped, sep = max(skipped, 1), sep or declared[1].decode()
    text = "\n" * skipped + decode(b"".join(lines[skipped : skipped + 5 * RECORDS_SAMPLED]), source.encoding)
    sep = _separator(source, text) if sep is None else sep
    sampled = list(islice(records(text, sep), skipped, skipped + RECORDS_SAMPLED))
    # What a program wrote has no title, and its blank lines are rows.
    is_exact = source.author is not None
    body = sampled if is_exact else _below_title(source, sampled, _usual_width(sampled))

    names = None
    if body and (source.header or (source.header is None and not is_exact and _is_header(source, body))):
        header, body = body[0], body[1:]
        names, skipped = header.fields or [""], header.next_line
        if not is_exact and source.skip is None and body:
            _require_one_header(source, header, body)
            if body[0].filled and not "".join(body[0].fields).strip("-="):  # a rule under the names
                skipped, body = body[0].next_line, body[1:]
    elif body:
        skipped = body[0].line
    else:
        skipped = max(skipped, sampled[-1].next_line if sampled else 0)
    notes = {}
    while source.is_frame and body and body[0].fields[:1] in ([META_IMPUTED], [META_DISTINCT]):
        notes[body[0].fields[0]], body, skipped = body[0].fields[1:], body[1:], body[0].next_line
    rows = [*([names] if names else []), *(r.fields for r in body if r.fields not in ([], [""]))]
    stated = source.cols or len(source.schema or ())
    width = len(rows[0]) if rows else stated
    may_have_spare = width > 1 and (stated == width - 1 if stated else len(rows) > 1)

    numeric = _numeric_columns(source, body, width)
    start = file.first + sum(map(len, lines[:skipped]))
    return Dialect(
        sep=sep,
        width=width,
        has_spare_field=may_have_spare and all(fields[-1] == "" for fields in rows),
        start=start,
        names=names,
        decimal=source.decimal or ("." if is_exact else _decimal_mark(source, body, numeric)),
        numeric=numeric,
        imputed=notes.get(META_IMPUTED),
        distinct=notes.get(META_DISTINCT),
        # Spreadsheets may end in rows of bare separators, which count only if a size was stated.
        filler=b"" if is_exact else b" \r\n\x1a" + (sep.encode() if source.rows is None else b""),
        bytes_per_row=max((len(sample) + file.first - start) / max(len(lines) - skipped, 1), width, 1),
    )


def _usual_width(sampled: list[Record]) -> int:
    widths = Counter(len(record.fields) for record in sampled if record.filled)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _separator(source: Description, text: str) -> str:
    """The one that gives the most rows of one width, and then the most numbers. A comma wins a tie."""

    doubtful: dict[str, int] = {}

    def merit(sep: str) -> tuple[float, float]:
        sampled = [record for record in islice(records(text, sep), 200) if record.filled]
        width = _usual_width(sampled)
        rows = [record for record in sampled if len(record.fields) == width]
        if width == 1 and sep != ",":
            return 0, 0
        fields = [field for record in rows[-20:] for field in record.filled[:50]]
        numbers = sum(map(is_numeric, fields)) / max(len(fields), 1)
        if sep != "," and source.is_frame and not numbers and len(rows) < len(sampled):
            above = sampled.index(rows[0])
            if above + len(rows) < len(sampled) or len(rows) == 1:
                return 0, 0  # it occurs in some cells of a column of text
            if above == 1 and sampled[0].next_line == rows[0].line and width == 2 and sep != "\t":
                doubtful[sep] = sampled[0].line
        if width == 1:  # every file is one column of something
            return (1 if numbers > 0.9 and " " not in "".join(fields) else 0.49), numbers
        return len(rows) / max(len(sampled), 1), numbers

    present = [sep for sep in SEPARATORS if sep == "," or sep in text]
    if len(present) == 1 and (source.is_frame or " " not in text):
        return ","
    merits = {sep: merit(sep) for sep in (*present, *([] if source.is_frame else [BLANKS]))}
    # A matrix is numbers, whatever its title looks like.
    best = max(merits, key=lambda sep: merits[sep] if source.is_frame else merits[sep][::-1])
    if best in doubtful:
        raise Damage(
            f'this may be the title of two columns, or the top of one whose cells hold "{best}"',
            doubtful[best],
            hint=f'say sep="{best}" for two columns, or sep="," for one',
        )
    return best


def _below_title(source: Description, sampled: list[Record], width: int) -> list[Record]:
    """The records from the header or the first row of cells on."""
    has_cells_of_text = source.is_frame and not source.header
    at = 0
    while at < len(sampled):
        record = sampled[at]
        fits = len(record.fields) == width
        if not record.filled:
            # Separators alone are a row of empty cells, unless they come before the header.
            if fits and width > 1 and not (source.header or _is_above_table(source, sampled, at)):
                break
        elif source.skip is not None or not _is_title(source, sampled, at, width, has_cells_of_text):
            break
        at += 1
    return sampled[at:]


def _is_above_table(source: Description, sampled: list[Record], at: int) -> bool:
    """Whether a title comes before this record, or a matrix's header is next."""
    following = next((record for record in sampled[at:] if record.filled), None)
    is_header_next = following and not source.is_frame and _is_all_words(source, following)
    return bool(is_header_next) or any(record.filled for record in sampled[:at])


def _is_all_words(source: Description, record: Record) -> bool:
    return not any(_is_cell(source, field) for field in record.fields)


def _is_title(source: Description, sampled: list[Record], at: int, width: int, may_be_cells: bool) -> bool:
    record, below = sampled[at], sampled[at + 1 :]
    if not any(other.filled for other in below) or all(_is_cell(source, field) for field in record.fields):
        return False
    fits = len(record.fields) == width
    # A block of short lines, which a spreadsheet pads to the table's width, and then a blank one.
    is_padded = fits and not record.fields[-1] and not may_be_cells
    rest = list(
        dropwhile(lambda other: other.filled and (len(other.fields) != width or not other.fields[-1]), below)
    )
    top = next((other for other in rest if other.filled), None)
    is_set_apart = (
        top is not None and top is not rest[0] and (not fits or (is_padded and _is_all_words(source, top)))
    )
    if may_be_cells:
        return not fits and (is_set_apart or record.fields[0].startswith("#"))
    if width == 1 and fits:
        cells = [_is_cell(source, other.fields[0]) for other in below if other.filled]
        return not source.is_frame and not cells[0] and any(cells)
    is_unsettled = len(record.fields) == 1 and width == 2 and source.sep is None
    if is_unsettled and all(re.fullmatch(r"-?[0-9]+,[0-9]+", ",".join(other.fields)) for other in below):
        raise Damage(
            "this may be the title of two columns, or the header of one with decimal commas",
            record.line,
            hint='say sep="," for two columns, or sep=";" for one',
        )
    is_lone = len(record.filled) == 1 and bool(record.fields[0])
    return is_lone or is_set_apart or (not fits and record.fields[0].startswith("#"))


def _is_cell(source: Description, field: str) -> bool:
    """Whether a column of numbers could hold it."""
    return (
        is_numeric(field)
        or field.lower() in (*MISSING, "true", "false")
        or field in (source.na_strings or ())
    )


def _is_header(source: Description, body: list[Record]) -> bool:
    """Whether the first record has words where the others have numbers."""
    record, fields = body[0], body[0].fields
    if source.is_frame:
        fields = [field for field, type in zip(fields, source.schema or ()) if type.startswith(("INT", "FP"))]
    words = [field for field in fields if not _is_cell(source, field)]
    if words and any(map(is_numeric, fields)):
        raise Damage(
            f"{quoted(words[0])} is not a number",
            record.line,
            record.fields.index(words[0]),
            'if this line is a header, say header=TRUE; to read text, say data_type="frame"',
        )
    return bool(words) and any(_is_cell(source, field) for row in body[1:] for field in row.filled)


def _require_one_header(source: Description, header: Record, body: list[Record]) -> None:
    """Names with gaps may only group the columns, above the real names."""
    below = body[0].fields
    has_gaps = any(not name and field for name, field in zip(header.fields[1:], below[1:]))
    numeric = _numeric_columns(source, body[1:], len(below)) if has_gaps else ()
    if numeric and not any(_is_cell(source, below[at]) for at in numeric):
        raise Damage(
            "the header seems to take two lines",
            header.line,
            hint=f"skip={header.next_line} names the columns by the second, skip={header.line} by the first",
        )


def _numeric_columns(source: Description, body: list[Record], width: int) -> frozenset[int]:
    if not source.is_frame or source.author is not None:
        return frozenset()
    columns = zip(*(record.fields for record in body if len(record.fields) == width))
    return frozenset(
        at
        for at, fields in enumerate(map(set, columns))
        if all(_is_cell(source, field) for field in fields) and any(map(is_numeric, fields))
    )


def _decimal_mark(source: Description, body: list[Record], numeric: frozenset[int]) -> str | None:
    votes: Counter[str] = Counter()
    doubtful = None
    for record in body:
        if doubtful is None and not votes and not any("," in field for field in record.fields):
            continue
        for at, field in enumerate(record.fields):
            if "," in field and (at in numeric or not source.is_frame):
                marks = [mark for mark in ".," if IS_WRITTEN_WITH[mark](field)]
                votes.update(marks if len(marks) == 1 else ())
                doubtful = doubtful or (len(marks) == 2 and (field, record.line, at)) or None
    if votes:
        return votes.most_common(1)[0][0]
    if doubtful is None:
        return None
    cells = (field for record in body for field in record.fields)
    if any(IS_WRITTEN_WITH["."](field) and not IS_WRITTEN_WITH[","](field) for field in cells):
        return "."
    if source.is_frame:
        return None
    field, line, at = doubtful
    raise Damage(
        f"the comma in {quoted(field)} may be a decimal mark, or may group thousands",
        line,
        at,
        'say decimal="," or decimal="."',
    )
