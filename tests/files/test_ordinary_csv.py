"""CSV as people and spreadsheets save it gives what a clean file gives, or says what would settle it."""

import gzip
import os
import re
from pathlib import Path

import numpy as np
import pytest
from file_samples import frame, plain, read_content

from matfuse import io
from matfuse.support.errors import FileError

pytestmark = pytest.mark.usefixtures("either_parser")

NAN = np.nan
NUMBERS = "12.5,-3,1500.75\n0.25,40,2\n7,8.5,9\n"
TABLE = "city,fare,seats\nZürich,4.5,20\nMálaga,1300.25,35\nKöln,,8\n"


def with_decimal_commas(text):
    return text.replace(",", ";").replace(".", ",")


def each_field(text, change):
    return re.sub(r"[^,\n]+", lambda field: change(field[0]), text)


SAVED_AS = {
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "excel's unicode text": lambda text: text.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "latin-1": lambda text: text.encode("latin-1"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip of utf-16": lambda text: gzip.compress(text.encode("utf-16")),
    "cr lf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "ctrl-z": lambda text: text + "\x1a",
    "quoted": lambda text: each_field(text, '"{}"'.format),
    "padded": lambda text: each_field(text, "  {} ".format),
    "quoted and padded": lambda text: each_field(text, ' "{}" '.format),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n"),
    "rows of spaces": lambda text: text.replace("\n", "\n  \n"),
    "separators alone at the end": lambda text: text + ",,\n,,\n",
    "a separator ends each row": lambda text: text.replace("\n", ",\n"),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", " | "),
    "excel's sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "decimal commas": with_decimal_commas,
    "quoted decimal commas": lambda text: each_field(text, lambda field: f'"{field.replace(".", ",")}"'),
    "grouped thousands": lambda text: re.sub(r"\b1([35]00\.[0-9]+)", r'"1,\1"', text),
    "grouped the other way": lambda text: re.sub(r"\b1([35]00,)", r"1.\1", with_decimal_commas(text)),
    "a title": lambda text: "Spring survey\n" + text,
    "a title with a comma": lambda text: "Survey, spring\nSecond draft\n\n" + text,
    "a spreadsheet's title": lambda text: "Spring survey,,\n,,\n" + text,
    "a title above semicolons": lambda text: "Survey, spring\n\n" + with_decimal_commas(text),
    "comments": lambda text: "# made by hand\n# a, b\n" + text,
}


@pytest.mark.parametrize("header", ["", "width,height,größe\n"])
@pytest.mark.parametrize("saved", SAVED_AS)
def test_a_matrix_however_it_was_saved(saved, header):
    expected = np.array([[12.5, -3, 1500.75], [0.25, 40, 2], [7, 8.5, 9]])
    assert plain(read_content(SAVED_AS[saved](header + NUMBERS))) == plain(expected)


@pytest.mark.parametrize("saved", SAVED_AS)
def test_a_frame_however_it_was_saved(saved):
    content, cities = SAVED_AS[saved](TABLE), ["Zürich", "Málaga", "Köln"]
    texts = frame(city=cities, fare=["4.5", "1300.25", None], seats=["20", "35", "8"])
    assert plain(read_content(content, data_type="frame", header=True)) == plain(texts)
    typed = frame(city=cities, fare=[4.5, 1300.25, None], seats=[20, 35, 8])
    assert plain(read_content(content, schema="string,double,int", header=True)) == plain(typed)


@pytest.mark.parametrize("saved", SAVED_AS)
def test_a_long_file_however_it_was_saved(saved, short_stretches):
    expected = np.tile([[12.5, -3, 1500.75], [0.25, 40, 2], [7, 8.5, 9]], (30, 1))
    assert plain(read_content(SAVED_AS[saved](NUMBERS * 30))) == plain(expected)


@pytest.mark.parametrize(
    ("content", "parameters", "expected"),
    [
        ("1,NA,n/a\n#N/A,null,?\n,None,-\n", {}, [[1, NAN, NAN], [NAN, NAN, NAN], [0, NAN, NAN]]),
        ("1,NA\n2,\n", {"default": 9}, [[1, NAN], [2, 9]]),
        ("1,-999\n-999.5, -999\n", {"naStrings": ["-999"]}, [[1, NAN], [-999.5, NAN]]),
        ("1,\n,2\n", {"naStrings": [""]}, [[1, NAN], [NAN, 2]]),
        ("TRUE,false\n\N{MINUS SIGN}2,+3\n", {}, [[1, 0], [-2, 3]]),
        ("  1.5   2\t3 4\n -4  5 6    7\n", {}, [[1.5, 2, 3, 4], [-4, 5, 6, 7]]),
        ("a,b\n---,---\n1,2\n", {}, [[1, 2]]),
        ("a,b\ncm,kg\n1,2\n", {"skip": 2}, [[1, 2]]),
        ("2020,2021\n1,2\n", {"header": True}, [[1, 2]]),
        (",a\n0,2\n", {}, [[0, 2]]),
        (",\n,\na,b\n1,2\n", {}, [[1, 2]]),
        (",\n1,2\n", {}, [[0, 0], [1, 2]]),
        ("1,234;5\n2,500;6\n", {"decimal": ","}, [[1.234, 5], [2.5, 6]]),
        ("1,234;5\n2,500;6\n", {"decimal": "."}, [[1234, 5], [2500, 6]]),
        ("1,234;5.5\n2,500;6\n", {}, [[1234, 5.5], [2500, 6]]),
        ("1 234,5;2\n", {}, [[1234.5, 2]]),
        ("depth\n1,5\n2,25\n", {"sep": ";"}, [[1.5], [2.25]]),
        ("depth\n1,5\n2,25\n", {"sep": ","}, [[1, 5], [2, 25]]),
        ("1,2,\n3,4,\n", {"cols": 3}, [[1, 2, 0], [3, 4, 0]]),
        ("1,2\n,\n", {"rows": 2}, [[1, 2], [0, 0]]),
        ("5\n\n  \n6\n", {}, [[5], [6]]),
        ("1 2 3\n4 5 6\n", {}, [[1, 2, 3], [4, 5, 6]]),
    ],
)
def test_numbers(content, parameters, expected):
    assert plain(read_content(content, **parameters)) == plain(np.array(expected, float))


@pytest.mark.parametrize(
    ("content", "parameters", "expected"),
    [
        ("code,n\nNA,NA\nDE,2\n", {}, {"code": ["NA", "DE"], "n": [None, "2"]}),
        ("code,n\nNA,NA\nDE,2\n", {"naStrings": []}, {"code": ["NA", "DE"], "n": ["NA", "2"]}),
        ("tags\na|b\nc|d\ne\n", {}, {"tags": ["a|b", "c|d", "e"]}),
        ("tags\na|b\nc|d\n", {"sep": ","}, {"tags": ["a|b", "c|d"]}),
        ("Staff\n\nwho;town\nAda;York\n", {}, {"who": ["Ada"], "town": ["York"]}),
        ("Made,2024-01-05,\nBy,me,\n,,\na,b,c\nx,y,z\n", {}, {"a": ["x"], "b": ["y"], "c": ["z"]}),
        ("who,tags\nAda,a;b\nBo,c;d\n", {}, {"who": ["Ada", "Bo"], "tags": ["a;b", "c;d"]}),
        ('part,n\n5" disk,1\n"a\nb",2\n', {}, {"part": ['5" disk', "a\nb"], "n": ["1", "2"]}),
        ('a,b\n" kept ", cut \n', {}, {"a": [" kept "], "b": ["cut"]}),
        ("id,n\n007,1.50\n", {}, {"id": ["007"], "n": ["1.50"]}),
        ("sign\n€\n".encode("cp1252"), {}, {"sign": ["€"]}),
        ("ящик\nщи\n".encode("koi8-r"), {"encoding": "koi8-r"}, {"ящик": ["щи"]}),
        ("Who,,\nname,a,b\nAda,1,2\n", {}, {"name": ["Ada"], "a": ["1"], "b": ["2"]}),
    ],
)
def test_text(content, parameters, expected):
    assert plain(read_content(content, data_type="frame", header=True, **parameters)) == plain(
        frame(**expected)
    )


@pytest.mark.parametrize(
    ("content", "parameters", "message"),
    [
        ("1,234;5\n2,500;6\n", {}, 'line 1, field 1: the comma in "1,234" may be.*decimal=","'),
        ("depth\n1,5\n2,25\n", {}, "line 1: this may be the title.*sep="),
        ("tags\na|b\nc|d\n", {"data_type": "frame"}, "line 1: this may be the title.*sep="),
        ("year,2020\n1,2\n", {}, "line 1, field 1.*header=TRUE"),
        ("a,b\ncm,kg\n1,2\n", {}, 'line 2, field 1: "cm".*`skip`'),
        ("A,,B\nx,y,z\n1,2,3\n", {"data_type": "frame", "header": True}, "line 1: .*two lines.*skip=1"),
        ("1,5;2\n3,5;4.5\n", {}, 'line 2, field 2: "4.5".*decimal'),
        ("1,2,\n" * 1500 + "1,2,3\n", {}, "line 1501, field 3.*cols=3"),
        # What the call says is never overruled.
        ("a,b\n1,2\n", {"header": False}, 'line 1, field 1: "a" is not a number'),
        ("1;2\n3;4\n", {"sep": ","}, 'line 1, field 1: "1;2".*`sep`'),
        ("1,2\nNA,?\n", {"naStrings": ["?"]}, 'line 2, field 1: "NA".*naStrings'),
        ("1;2,5\n", {"decimal": ".", "sep": ";"}, 'line 1, field 2: "2,5"'),
        ("Title\na,b\n1,2\n", {"skip": 0}, "line 2, field 2"),
        (b"a\n\xe9\n", {"encoding": "utf-8", "data_type": "frame"}, "line 2: this line is not UTF-8"),
    ],
)
def test_what_can_be_read_in_two_ways_names_the_parameter(content, parameters, message):
    with pytest.raises(FileError, match=f"(?s)f.csv, {message}"):
        read_content(content, **parameters)


def test_three_columns_with_no_name_to_go_by():
    with pytest.raises(FileError, match='format="text"'):
        read_content("1 2 3\n4 5 6\n", "data")
    assert read_content("1 2 3\n4 5 6\n", "data", rows=4, cols=5)[3, 4] == 6
    assert read_content("1 2 3\n4 5 6\n", "data", format="text").shape == (4, 5)


def test_libsvm_is_known_by_its_content():
    assert read_content("+1 3:0.5 1:2 # note\n\n-1\n", "data").tolist() == [[2, 0, 0.5, 1], [0, 0, 0, -1]]


def test_latin_1_that_starts_late(short_stretches):
    cells = read_content(b"plain\n" * 20_000 + b"caf\xe9\n", data_type="frame").columns[0].cells
    assert (len(cells), cells[-1].as_py()) == (20_001, "café")


def test_parts_are_in_number_order_and_may_each_have_the_header():
    os.mkdir("out")
    for name, text in {"part-9": "a,b\n1,2\n", "part-10": "a,b\n3,4\n", "part-8": "", "_SUCCESS": ""}.items():
        Path("out", name).write_text(text)
    assert io.read("out").tolist() == [[1, 2], [3, 4]]


def test_skipping_more_than_is_sampled():
    content = f"{'9' * 99},9\n" * 50_000 + "1,2\n"
    assert plain(read_content(content, skip=50_000, cols=2)) == plain(np.array([[1.0, 2]]))


@pytest.mark.parametrize("data_type", ["matrix", "frame"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encode", [str.encode, lambda text: gzip.compress(text.encode())], ids=["plain", "gzip"]
)
def test_many_bare_rows_count_between_rows_and_not_at_the_end(encode, line_end, data_type, short_stretches):
    content = encode(line_end.join(["1,2", *[","] * 500, "3,4", *[","] * 50_000, ""]))
    assert read_content(content, data_type=data_type).shape == (502, 2)
    source = io.describe("f.csv", {"data_type": data_type})
    blocks = [block for piece in io.pieces(source, 700) for block in io.read_piece(source, piece)]
    assert sum(block.value.shape[0] for block in blocks) == 502


def test_a_form_feed_alone_in_a_stretch_is_a_cell(short_stretches):
    content = "a" + "\n" * 1000 + "\f\n"
    assert plain(read_content(content, data_type="frame")) == [("C1", "STRING", ["a", "\f"])]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_padding_beside_each_kind_of_line_end(line_end):
    def read(lines, name, **parameters):
        return plain(read_content(line_end.join([*lines, ""]), name, **parameters))

    assert read([" 1 2 ", " 3 4 "], "f.csv") == plain(np.array([[1.0, 2], [3, 4]]))
    assert read(["a", " \t", "b"], "f.csv", data_type="frame", sep=",") == [("C1", "STRING", ["a", "b"])]
    assert read(["1 1 a ", "2 1 b"], "f.ijv", data_type="frame") == [("C1", "STRING", ["a", "b"])]
