"""SystemDS's own classes `UtilFunctions` and `PorterStemmer`, as far as Apache's scripts use them."""

from typing import Any

from matfuse.ops.library.frames.java.library.numbers import parse_double
from matfuse.ops.library.frames.java.library.strings import TRIMMED, to_lower
from matfuse.ops.library.frames.java.members import method
from matfuse.ops.library.frames.java.regex import regex_of
from matfuse.ops.library.frames.java.values import Thrown, object_text
from matfuse.ops.library.frames.porter import stem
from matfuse.values.spellings import MARK

method("static String PorterStemmer.stem(String)")(stem)


@method("static int UtilFunctions.getAsciiAtIdx(String, int)")
def code_at(text: str, position: int) -> int:
    """Counting from 1, with 0 outside the text."""
    return ord(text[position - 1]) if 1 <= position <= len(text) else 0


@method("static String[] UtilFunctions.splitRecodeEntry(String)")
def category_and_code(entry: str) -> list[str]:
    category, mark, code = entry.rpartition(MARK)
    if not mark:
        raise Thrown("StringIndexOutOfBoundsException", f"a recode entry has the form `category{MARK}code`")
    return [category, code]


@method("static double UtilFunctions.jaccardSim(String, String)")
def jaccard_similarity(a: str, b: str) -> float:
    """Of the two sets of characters. The empty text counts as a character of its own."""
    first, second = set(a) or {""}, set(b) or {""}
    return len(first & second) / len(first | second)


@method("static double UtilFunctions.getWordErrorRate(String, String)")
def word_error_rate(reference: str, hypothesis: str) -> float:
    """Levenshtein's distance in words, over the length of the longer text, unless one is only spaces."""
    wanted, found = (regex_of(" ").split(text) for text in (reference, hypothesis))
    distances = list(range(len(found) + 1))
    for word in wanted:
        above, distances = distances, [distances[0] + 1]
        for at, other in enumerate(found):
            distances.append(min(above[at] + (word != other), above[at + 1] + 1, distances[at] + 1))
    return distances[-1] / (max(len(wanted), len(found)) if wanted and found else 1)


@method("static String[] UtilFunctions.cleanAndTokenizeRow(String[])")
def words_of_row(cells: list[str | None]) -> list[str]:
    text = " ".join(filter(None, cells)).strip(TRIMMED)
    return regex_of(r"\s+").split(to_lower(text))


@method("static double[] UtilFunctions.convertStringToDoubleArray(String[])")
def as_numbers(cells: list[str | None]) -> list[float]:
    return [parse_double(object_text(cell)) for cell in cells]


@method("static String[] UtilFunctions.copyAsStringToArray(String[], Object)")
def filled_like(cells: list[str | None], value: Any) -> list[str]:
    return [object_text(value)] * len(cells)
