"""Damaged scripts are translated and checked, or refused with a place. Nothing else may happen.

`tools/fuzz_dml.py` does the same for longer, guided by coverage.
"""

import random
import re

import pytest
from cases import CASES

from matfuse.frontends.dml.catalogue import BUILTINS
from matfuse.frontends.dml.check import certain_errors
from matfuse.frontends.dml.parser import parse
from matfuse.frontends.dml.program import Translation
from matfuse.support.errors import Error, Source

MUTATIONS = 1000
ODD_WORDS = """
    /* */ :: <- += %*% if else for parfor while function return source as eval exists ifdef list seq
    0 -1 0.5 1e999 NaN Inf TRUE '' 9223372036854775807 1e18 $1 x[] [] check=0 matrix[double]
    -1e18 2^62 1e-320 1e9 -9223372036854775807 list() matrix(0,0,0)
"""
ODD_PIECES = [*"()[]{},;:=\"'\\#$.-!^\n\0\u0663\u00b2\ud800", *ODD_WORDS.split()]
NAMES = sorted(BUILTINS)


def examine(text):
    try:
        translation = Translation(parse(Source("fuzz.dml", text)), {"1": 2}, ())
        errors = certain_errors(translation.program(), translation.users_functions())
    except Error as error:
        errors = [error]
    for error in errors:
        assert error.span, error
        assert str(error).startswith(f"{error.span}: error: ")
    return errors


def seed_texts():
    cases = sorted(CASES.glob("*/*.dml"))
    return [re.sub(r"(?m)^#.*\n", "", case.read_text("utf-8")) for case in cases]


def pieces_of(text):
    return re.findall(r'"[^"\n]*"|[\w.]+|%\S*%|\s+|.', text)


def mutated(pieces, choose):
    pieces = list(pieces)
    for _ in range(choose.choice([1, 1, 2, 4])):
        at = choose.randrange(len(pieces))
        like = [piece for piece in pieces if piece[:1].isalpha() == pieces[at][:1].isalpha()]
        pieces[at] = choose.choice(
            [
                "",
                choose.choice(like),
                choose.choice(like),
                choose.choice(ODD_PIECES),
                pieces[at] + choose.choice(ODD_PIECES),
                choose.choice(NAMES if pieces[at] in BUILTINS else ODD_WORDS.split()),
            ]
        )
    return "".join(pieces[: choose.randrange(len(pieces))] if choose.random() < 0.05 else pieces)


def test_mutated_scripts():
    choose, refused = random.Random(MUTATIONS), 0
    seeds = [pieces_of(text) for text in seed_texts() if text]
    for _ in range(MUTATIONS):
        text = mutated(choose.choice(seeds), choose)
        try:
            refused += bool(examine(text))
        except Exception as problem:
            pytest.fail(f"{problem!r} from:\n{text!a}")
    assert 0.3 * MUTATIONS < refused < 0.97 * MUTATIONS
