"""Porter's stemmer, from "An algorithm for suffix stripping" (Program 14(3), 1980).

It knows the lower-case English letters, and takes any other character for a consonant. Two rules are
SystemDS's rather than the paper's, so that the stems agree: `bli>ble` for `abli>able`, and `log>logi`.
"""

from __future__ import annotations

Rules = dict[str, list[tuple[str, str]]]  # suffixes and their replacements, by last letter, longest first


def _rules(text: str) -> Rules:
    """From words of the form `suffix>replacement` or `suffix`."""
    rules: Rules = {}
    pairs = (rule.partition(">")[::2] for rule in text.split())
    for suffix, replacement in sorted(pairs, key=lambda pair: -len(pair[0])):
        rules.setdefault(suffix[-1], []).append((suffix, replacement))
    return rules


PLURALS = _rules("sses>ss ies>i ss>ss s")
DOUBLE_SUFFIXES = _rules(
    """ational>ate tional>tion enci>ence anci>ance izer>ize bli>ble alli>al entli>ent eli>e ousli>ous
    ization>ize ation>ate ator>ate alism>al iveness>ive fulness>ful ousness>ous aliti>al iviti>ive
    biliti>ble log>logi"""
)
DERIVATIONS = _rules("icate>ic ative alize>al iciti>ic ical>ic ful ness")
ENDINGS = _rules("al ance ence er ic able ible ant ement ment ent ion ou ism ate iti ous ive ize")


def stem(word: str) -> str:
    if len(word) <= 2 or not "a" <= word[-1] <= "z":
        return word
    word = _without_participle(_replaced(word, PLURALS, 0))
    if word.endswith("y") and "v" in _form(word[:-1]):
        word = word[:-1] + "i"
    word = _replaced(_replaced(word, DOUBLE_SUFFIXES, 1), DERIVATIONS, 1)
    if not word.endswith("ion") or word.endswith(("sion", "tion")):
        word = _replaced(word, ENDINGS, 2)
    if word.endswith("e") and _measure(word[:-1]) > _is_short(word[:-1]):
        word = word[:-1]
    return word[:-1] if word.endswith("ll") and _measure(word) > 1 else word


def _replaced(word: str, rules: Rules, least_measure: int) -> str:
    """Only the longest suffix that matches is tried."""
    for suffix, replacement in rules.get(word[-1], ()):
        if word.endswith(suffix):
            rest = word[: -len(suffix)]
            return rest + replacement if not least_measure or _measure(rest) >= least_measure else word
    return word


def _without_participle(word: str) -> str:
    if word.endswith("eed"):
        return word[:-1] if _measure(word[:-3]) else word
    rest = word[:-2] if word.endswith("ed") else word.removesuffix("ing")
    if rest == word or "v" not in _form(rest):
        return word
    if rest.endswith(("at", "bl", "iz")):
        return rest + "e"
    if rest[-2:] == 2 * rest[-1] and _form(rest).endswith("c"):
        return rest if rest[-1] in "lsz" else rest[:-1]
    return rest + "e" if _measure(rest) == 1 and _is_short(rest) else rest


def _form(word: str) -> str:
    """`c` for each consonant and `v` for each vowel. `y` is a vowel after a consonant."""
    form = ""
    for letter in word:
        form += "v" if letter in "aeiou" or (letter == "y" and form.endswith("c")) else "c"
    return form


def _measure(word: str) -> int:
    """Porter's m, in [C](VC)^m[V]."""
    return _form(word).count("vc")


def _is_short(word: str) -> bool:
    """Porter's *o: it ends like `hop`."""
    return _form(word).endswith("cvc") and word[-1] not in "wxy"
