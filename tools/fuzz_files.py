"""Search for files that give neither a right value nor a clean error. Needs `pip install atheris`.

    python tools/fuzz_files.py FOLDER [libFuzzer's flags, such as -max_total_time=600]

The seeds are the files in tests/files/stored, the compressed ones in tests/files/data, and the texts below.
An input is a byte that picks one of `CASES`, a byte of options, and the file. The first input for each kind
of fault is kept in FOLDER/findings; give one in place of the flags to see its traceback.
"""

import gzip
import importlib
import json
import os
import pkgutil
import re
import shutil
import sys
import tempfile
import traceback
import warnings
import zipfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import atheris
import numpy as np

TESTS = Path(__file__).resolve().parents[1] / "tests"
STORED = TESTS / "files" / "stored"
DATA = TESTS / "files" / "data"
sys.path.insert(0, str(TESTS))

with atheris.instrument_imports(include=["matfuse"]):
    from file_samples import assert_sound, plain

    from matfuse import io
    from matfuse.io import formats, lines
    from matfuse.io.formats import csv
    from matfuse.io.formats.npy import as_doubles
    from matfuse.io.metadata import PARAMETERS
    from matfuse.ops.library.frames import tokenizer, transform, transforms
    from matfuse.ops.library.frames.transform import folder
    from matfuse.support import settings
    from matfuse.support.errors import Error
    from matfuse.values import as_dense, memory

    for module in pkgutil.walk_packages(formats.__path__, f"{formats.__name__}."):
        importlib.import_module(module.name)

MEMORY = 1 << 26  # what the readers are told that the machine has; libFuzzer stops one that takes far more
SPEC = """{recode: [ferry], dummycode: [deck], bin: [{name: minutes, method: equi-height, numbins: 2}],
impute: [{name: fare, method: global_mean}], hash: [pier], K: 7, omit: [deck]}"""
TOKEN_SPEC = """{algo: ngram, algo_params: {min_gram: 1, max_gram: 2, ngram_type: token}, out: hash,
out_params: {num_features: 9}, id_cols: [1], tokenize_col: 2, format_wide: false, apply_padding: true}"""
TRIPS = "ferry,deck,minutes,fare,pier\nheron,upper,20,4.5,a\notter,lower,35,,b\nheron,,80,3.5,c\n"
FOLDER = {
    "column.names": "ferry,deck,minutes,fare,pier\n",
    "Recode/ferry.map": '"heron",1,2\n"otter",2,1\n',
    "Recode/deck.map": "upper,1,1\nlower,2,2\n",
    "Bin/minutes.bin": "3,20,80,30,2\n",
    "Impute/fare.impute": "4,4.0\n",
}
TYPED = {
    "typed.csv": 'Survey;;\r\n;;\r\nplot;height;yield\r\n1;"1.204,5";n/a\r\n2; 980,25 ;7,5\r\n',
    "trailing.csv": "1,2\r\n" * 20 + ",\r\n" * 30,
    "spaced.txt": "# two rows\n 1  2.5\t3 4\n5 6 7e-2 8\n",
    "wide.csv": "\ufeffa\tb\n1\t2\n".encode("utf-16-le"),
    "array.mtx": "%%MatrixMarket matrix array real skew-symmetric\n% note\n3 3\n1\n2.5D+01\n3\n",
    "pattern.mtx": "%%MatrixMarket matrix coordinate pattern symmetric\n3 3 2\n2 1\n3 3\n",
    "long.mtx": "%%MatrixMarket matrix coordinate integer general\r\n2 9876543210 1\r\n2 1234567890 7\r\n",
    "nested.jsonl": '\ufeff{"a": {"b": 1, "c":null}, "d":[2]}\r\n\r\n{"a": {"b": "NaN"}, "e": "\\u00e9"}\r\n',
    "flat.jsonl": '{"a":1,"b":"x"}\n' * 25 + '{"a":2.5,"c":true}\n',
    "usual.svm": "+1 1:0.5 3:2 # note\n-1 2:1e3\n",
}
OPTIONS = [
    {},
    {"data_type": "frame"},
    {"data_type": "frame", "header": True},
    {"schema": "string,double,int", "naStrings": ["-999", "NA"]},
    {"sep": ",", "decimal": ".", "header": False, "skip": 0},
    {"sep": "::", "fill": False},
    {"rows": 4, "cols": 3, "default": 7},
    {"encoding": "latin-1", "decimal": ",", "skip": 1},
]
VALUES = [
    None,
    -1,
    0,
    1,
    2,
    3,
    7,
    1000,
    10**6,
    2**31,
    10**12,
    2**62,
    1e300,
    np.nan,
    True,
    False,
    [],
    {},
    ["1"],
]
VALUES += [
    "",
    " ",
    ",",
    ".",
    "1",
    "\t",
    "::",
    "é",
    "\ud800",
    "utf-16",
    "latin-1",
    "int",
    "string",
    "char,char",
]
VALUES += ["double,int,boolean", "matrix", "frame", "scalar", "list", *formats.all_formats()]
# What a change of single bytes would seldom arrive at.
WORDS = [
    *("999999999999", "2147483648", "1e999", "nan", "null", "\\ud800", "\r\n", "·", "sep=;\n", "\ufeff"),
    *("array", "symmetric", "pattern", "frame", "scalar", "global_mode", "constant", "ids: true,", "regex"),
    *("<f2", "<f16", ">i8", "|b1", "True", "csc", "coo", "bsr", "dia"),
]
COMPRESSED, WITHOUT_METADATA = 8, 16  # the other bits of the options


def read(path, given):
    """The value, which must not depend on where the file is cut into stretches."""
    found = []
    for lines.STRETCH_BYTES in (1 << 20, 61):
        found.append(io.read(path, given))
        assert_sound(found[-1])
    if np.prod(getattr(found[0], "shape", ()), dtype=float) < 1e5:
        assert outline(found[0]) == outline(found[1]), "the value depends on the stretches"
        if path.endswith(".npy") and Path(path).read_bytes()[1:6] == b"NUMPY":
            assert plain(found[0]) == plain(as_doubles(np.load(path)).reshape(found[0].shape)), (
                "NumPy differs"
            )
        if given is OPTIONS[4] and os.listdir() == ["f.csv"] and io.describe(path, given).format == "csv":
            agree_with_loadtxt(path, as_dense(found[0]))
    return found[0]


def outline(value):
    """Of a frame only the ASCII counts, since each stretch of a file in two encodings picks its own."""
    if getattr(value, "kind", None) not in ("frame", "list"):
        return repr(plain(value))
    return re.sub(r"(\\x..|\\u....|\\U........)+", "?", ascii(plain(value)))


def agree_with_loadtxt(path, matrix):
    with suppress(ValueError, UserWarning):
        expected = np.loadtxt(path, delimiter=",", comments=None, ndmin=2, encoding="ascii")
        assert plain(matrix) == plain(expected), "loadtxt differs"


def data(name, content, options):
    path, metadata = "f" + Path(name).suffix, STORED / f"{name}.mtd"
    Path(path).write_bytes(gzip.compress(content, 1) if options & COMPRESSED else content)
    if metadata.exists() and not options & WITHOUT_METADATA:
        shutil.copy(metadata, f"{path}.mtd")
    value = read(path, OPTIONS[options % len(OPTIONS)])
    if name.startswith("transform") and getattr(value, "kind", None) == "frame":
        apply(SPEC, value)


def metadata(name, content, options):
    (shutil.copytree if (STORED / name).is_dir() else shutil.copy)(STORED / name, "f")
    Path("f.mtd").write_bytes(content)
    read("f", {})


def parameters(name, content, options):
    """Each two bytes set a parameter in a .mtd that is otherwise whole."""
    recorded = {} if options & WITHOUT_METADATA else json.loads((STORED / f"{name}.mtd").read_bytes())
    for key, value in zip(content[:8:2], content[1:8:2]):
        recorded[list(PARAMETERS)[key % len(PARAMETERS)]] = VALUES[value % len(VALUES)]
    metadata(name, json.dumps(recorded).encode(), options)


def part(name, content, options):
    shutil.copytree(STORED / name, "f")
    Path("f/part-00001").write_bytes(content)
    if not options & WITHOUT_METADATA:
        shutil.copy(STORED / f"{name}.mtd", "f.mtd")
    read("f", OPTIONS[options % len(OPTIONS)])


def one_of_several(root, name, content, options):
    """A file of a value that takes several: a compressed one with its dictionaries, or a list."""
    value = name.partition("/")[0].removesuffix(".dict")
    for path in root.glob(f"{value}*"):
        if path.suffix != ".mtd" or not options & WITHOUT_METADATA:
            (shutil.copytree if path.is_dir() else shutil.copy)(path, path.name)
    Path(name).write_bytes(content)
    read(value, OPTIONS[options % len(OPTIONS)])


def member(name, content, options):
    """An array inside an archive, whose checksum would otherwise stop every change."""
    with zipfile.ZipFile(STORED / "sparse.npz") as old, zipfile.ZipFile("f.npz", "w") as new:
        for entry in old.namelist():
            new.writestr(entry, content if entry == name else old.read(entry))
    read("f.npz", {})


def fitted_folder(name, content, options):
    for path, text in FOLDER.items():
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_bytes(content if path == name else text.encode())
    apply(SPEC, folder.read_folder(SPEC, ".", ","))


def spec(content, options):
    text = content.decode(errors="replace")
    apply(text, transforms.TRANSFORM_ENCODE(trips, text)[1])


def token_spec(content, options):
    assert_sound(tokenizer.tokenize(trips, content.decode(errors="replace"), 3))


def apply(text, meta):
    assert_sound(encoded := transforms.TRANSFORM_APPLY(trips, text, meta))
    assert_sound(transform.decode(encoded, transform.parse_spec(text, meta.names), meta))
    transforms.CATEGORICAL_MASK(meta, text)


def cases():
    """Each as what reads an input, and its seed."""
    for path in sorted(STORED.iterdir()):
        if path.name.startswith("list"):
            continue
        if path.is_dir():
            yield partial(part, path.name), (path / "part-00001").read_bytes()
        elif path.suffix == ".mtd":
            yield partial(metadata, path.stem), json.dumps(json.loads(path.read_bytes())).encode()
            yield partial(parameters, path.stem), b"\3\1"
        else:
            yield partial(data, path.name), path.read_bytes()
    for root, pattern in ((DATA, "*.cla*"), (DATA, "*.cla*/*"), (STORED, "list*"), (STORED, "list*/*")):
        for path in filter(Path.is_file, sorted(root.glob(pattern))):
            yield partial(one_of_several, root, str(path.relative_to(root))), path.read_bytes()
    for name, text in TYPED.items():
        yield partial(data, name), text if isinstance(text, bytes) else text.encode()
    with zipfile.ZipFile(STORED / "sparse.npz") as archive:
        yield from ((partial(member, name), archive.read(name)) for name in archive.namelist())
    yield from ((partial(fitted_folder, name), text.encode()) for name, text in FOLDER.items())
    yield spec, SPEC.encode()
    yield token_spec, TOKEN_SPEC.encode()


def attempt(findings, given):
    if len(given) < 2:
        return
    for entry in os.scandir():
        (shutil.rmtree if entry.is_dir() else os.unlink)(entry.path)
    try:
        with warnings.catch_warnings(action="error"):
            CASES[given[0] % len(CASES)][0](given[2:], given[1])
    except Error:
        pass
    except Exception as fault:
        place = [
            frame for frame in traceback.extract_tb(fault.__traceback__) if "site-" not in frame.filename
        ][-1]
        kept = findings / f"{type(fault).__name__}-{Path(place.filename).stem}-{place.lineno}"
        if not kept.exists() or kept.read_bytes() == given:
            kept.write_bytes(given)
            traceback.print_exc()


CASES = list(cases())

if __name__ == "__main__":
    home, flags = Path(sys.argv[1]).resolve(), sys.argv[2:]
    corpus, findings = home / "corpus", home / "findings"
    for made in (corpus, findings):
        made.mkdir(parents=True, exist_ok=True)
    for number, (_, seed) in enumerate(CASES):
        for options in (0, WITHOUT_METADATA, WITHOUT_METADATA + 2, WITHOUT_METADATA + 4):
            (corpus / f"seed-{number}-{options}").write_bytes(bytes([number, options]) + seed)
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in WORDS)
    (home / "words").write_text("".join(f'"{word}"\n' for word in escaped))
    inputs = [os.path.abspath(flag) for flag in flags if flag[0] != "-"] or [str(corpus)]
    limits = [
        "-timeout=20",
        "-rss_limit_mb=1500",
        "-max_len=4096",
        f"-dict={home}/words",
        f"-artifact_prefix={findings}/",
    ]
    os.chdir(tempfile.mkdtemp(prefix="scratch-", dir=home))
    memory.machine_memory, csv.ROWS_AT_A_TIME = lambda: MEMORY, 1
    Path("trips.csv").write_text(TRIPS)
    trips = io.read("trips.csv", OPTIONS[2])
    with settings.use(settings.Settings(threads=1, memory=MEMORY // 2)):
        atheris.Setup(
            [sys.argv[0], *limits, *(f for f in flags if f[0] == "-"), *inputs], partial(attempt, findings)
        )
        atheris.Fuzz()
