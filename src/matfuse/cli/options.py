"""Parsing the command line.

SystemDS's flags do not fit `argparse`: long names follow one dash, and `-args` takes negative numbers.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from matfuse.support.byte_sizes import parse_bytes
from matfuse.support.errors import did_you_mean

MODES = ("singlenode", "hybrid", "dask", "spark")
TARGETS = ("host", "avx2", "128", "512")
COMMANDS = ("run", "check", "help")


class UsageError(Exception):
    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(f"error: {message}\nhint: {hint or 'see matfuse --help'}")


class Flag(NamedTuple):
    value: str = ""  # what follows it, as the help shows it: nothing, ONE, [optional] or MANY...
    help: str = ""  # a flag without help is one of SystemDS's that has no effect here
    optional: str = ""  # a pattern for the optional value


FLAGS = {
    "-f": Flag("FILE", "run this script; `-` is standard input"),
    "-s": Flag("TEXT", "run this text"),
    "-args": Flag("VALUE...", "the script's $1, $2, ..."),
    "-nvargs": Flag("NAME=VALUE...", "the script's $NAME"),
    "--path": Flag("PATH", "a folder or jar of DML functions, searched before MATFUSE_PATH; may be repeated"),
    "-O0": Flag("", "run each operator with NumPy and SciPy: no rewrite, no generated code"),
    "-O2": Flag("", "compile what pays (the default)"),
    "-O3": Flag("", "compile every block, however small"),
    "--threads": Flag("N", "use N cores (default: all)"),
    "--memory": Flag("SIZE", "the memory budget, such as 512M or 8G (default: 70% of the machine's)"),
    "--target": Flag("TARGET", "the vectors in generated code: host (the default), avx2, 128 or 512"),
    "-exec": Flag("MODE", "singlenode, hybrid (the default), dask or spark"),
    "--scheduler": Flag("ADDRESS", "the Dask scheduler to use"),
    "--master": Flag("URL", "the Spark master to use"),
    "--block-size": Flag("SIZE", "the bytes in one partition (default: 128M, or less under a small budget)"),
    "--scratch": Flag("FOLDER", "a folder that all workers see, for checkpoints"),
    "-explain": Flag(
        "[dot]", "print each plan, as text or for Graphviz", r"dot|hops|runtime|recompile_\w+|codegen\w*"
    ),
    "-stats": Flag("[N]", "print the N costliest operators and lines, compile time and peak memory", r"\d+"),
    "--report": Flag("FILE", "write a page with the time and memory of each line, and each plan"),
    "--help": Flag("", "print this"),
    "--version": Flag("", "print the version"),
    **dict.fromkeys(["-debug", "-clean", "-mem", "-checkPrivacy", "-noFedRuntimeConversion"], Flag()),
    **dict.fromkeys(["-config", "-seed", "-fedMonitoringAddress"], Flag("VALUE")),
    "-gpu": Flag("[force]", optional=r"force(=\w+)?"),
    "-fedStats": Flag("[N]", optional=r"\d+"),
    "-oocStats": Flag("[N]", optional=r"\d+"),
    "-ooc": Flag(),
    "-ngrams": Flag("[N]", optional=r"[\d,]+|TRUE|FALSE"),
    "-lineage": Flag("[TYPE]", optional=r"dedup|reuse_\w+|policy_\w+|none|estimate|debugger"),
    "-federatedCompilation": Flag("[ID=PLACE]", optional=r"\d+=\w+"),
}
ALIASES = {"-h": "--help", "-help": "--help", "-O1": "-O2"}
SERVICES = ("-w", "-fedMonitoring", "-python")


class Options:
    def __init__(self) -> None:
        self.command = "run"
        self.file: str | None = None  # or what to give help on
        self.text: str | None = None
        self.arguments: dict[str, bool | int | float | str] = {}
        self.path: list[str] = []
        self.settings: dict[str, Any] = {}  # those that differ from the defaults
        self.explain: str | None = None
        self.statistics = 0  # rows in each table
        self.report: str | None = None
        self.ignored: list[str] = []


def parse_options(words: Sequence[str]) -> Options:
    options, pending = Options(), list(reversed(words))
    if pending and pending[-1] in COMMANDS:
        options.command = pending.pop()
    while pending:
        word = pending.pop()
        if word.startswith("--") and "=" in word:
            word, _, value = word.partition("=")
            pending.append(value)
        if name := _flag_name(word):
            _apply(options, name, _take_values(name, pending))
        elif word in SERVICES:
            raise UsageError(f"{word} starts a service of SystemDS's that matfuse does not have")
        elif word.startswith("-") and word != "-" and options.command != "help":
            raise UsageError(f"there is no flag {word}", did_you_mean(word, FLAGS))
        else:
            _apply(options, "-f", [word])
    return options


def typed_by_look(text: str) -> bool | int | float | str:
    if text in ("TRUE", "FALSE"):
        return text == "TRUE"
    if re.fullmatch(r"[-+]?[0-9]{1,19}", text) and -(2**63) <= int(text) < 2**63:
        return int(text)
    if re.fullmatch(r"[-+]?(NaN|Infinity|([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?)", text):
        return float(text)
    return text


def _flag_name(word: str) -> str | None:
    """Long flags take one dash or two."""
    spellings = (ALIASES.get(word, word), word[1:], f"-{word}") if word.startswith("-") else ()
    return next((name for name in spellings if name in FLAGS), None)


def _take_values(name: str, pending: list[str]) -> list[str]:
    flag, values = FLAGS[name], []
    if flag.value.endswith("..."):
        while pending and not _flag_name(pending[-1].partition("=")[0]):
            values.append(pending.pop())
    elif flag.optional:
        while pending and re.fullmatch(flag.optional, pending[-1]):
            values.append(pending.pop())
    elif flag.value:
        if not pending:
            raise UsageError(f"{name} needs a value: {name} {flag.value}")
        values.append(pending.pop())
    return values


def _apply(options: Options, name: str, values: list[str]) -> None:
    value = values[0] if values else ""
    match name:
        case "-f" | "-s":
            if options.file is not None or options.text is not None:
                raise UsageError(
                    f"a second script is given: {value}", "a script's arguments follow -args or -nvargs"
                )
            options.file, options.text = (value, None) if name == "-f" else (None, value)
        case "-args":
            options.arguments |= {str(at): typed_by_look(text) for at, text in enumerate(values, 1)}
        case "-nvargs":
            options.arguments |= dict(map(_named_argument, values))
        case "--path":
            options.path.append(value)
        case "-O0" | "-O2" | "-O3":
            options.settings["level"] = int(name[-1])
        case "--threads":
            if not re.fullmatch(r"[1-9][0-9]{0,3}", value):
                raise UsageError(f"--threads takes a whole number from 1 to 9999, not {value}")
            options.settings["threads"] = int(value)
        case "--memory" | "--block-size":
            options.settings[name[2:].replace("-", "_")] = _size(name, value)
        case "-exec":
            value = "dask" if value.lower() == "hadoop" else value
            options.settings["mode"] = _one_of(name, value, MODES)
        case "--target":
            options.settings["target"] = _one_of(name, value, TARGETS)
        case "--scheduler" | "--master" | "--scratch":
            options.settings[name[2:]] = value
        case "-explain":
            options.explain = "dot" if value == "dot" else "text"
        case "-stats":
            options.statistics = max(int(value[:9] or 10), 1)
        case "--report":
            options.report = value
        case "--help" | "--version":
            options.command = name
        case _:
            options.ignored.append(name)


def _named_argument(word: str) -> tuple[str, bool | int | float | str]:
    name, equals, text = word.partition("=")
    if not equals or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise UsageError(f"-nvargs takes NAME=VALUE, not {word}")
    return name, typed_by_look(text)


def _one_of(flag: str, word: str, choices: Sequence[str]) -> str:
    if word.lower() not in choices:
        raise UsageError(f"{flag} takes one of {', '.join(choices)}, not {word}", did_you_mean(word, choices))
    return word.lower()


def _size(flag: str, text: str) -> int:
    size = parse_bytes(text)
    if not size:
        raise UsageError(f"{flag} takes a size such as 512M or 8G, not {text}")
    return size
