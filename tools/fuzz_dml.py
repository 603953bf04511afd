"""Fuzz the DML parser, translator and checker, guided by coverage. It needs `pip install atheris`.

    python tools/fuzz_dml.py FOLDER [MINUTES]

FOLDER keeps the corpus between runs, and a script for each finding: an exception that is no DML error,
an error without a place, a script that takes over two seconds, or one that takes over 200 MB.
"""

from __future__ import annotations

import os
import random
import resource
import signal
import sys
import time
import traceback
from pathlib import Path

import atheris

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "tests" / "dml")]
with atheris.instrument_imports(include=["matfuse"]):
    from test_mutations import examine, mutated, pieces_of, seed_texts

    import matfuse.frontends.dml.parfor  # noqa: F401 (imported late otherwise, and so not instrumented)
    from matfuse.frontends.dml.parser import parse
    from matfuse.frontends.dml.search_path import decode_script
    from matfuse.support.errors import Error, FileError, Source

SEEDS = [text for text in seed_texts() if text]
LONGEST_SCRIPT, MOST_TRIES = 2000, 5
MOST_SECONDS, MOST_KILOBYTES = 2, 200_000


class Overrun(BaseException):
    """Not an `Exception`, so that nothing in the product can catch it."""


def mutate(data: bytes, longest: int, seed: int) -> bytes:
    """Mostly change whole tokens so that the script still parses, or little would reach the translator."""
    choose = random.Random(seed)
    if not data or choose.random() < 0.2:
        return bytes(atheris.Mutate(data, longest))
    text = data.decode(errors="replace")
    pieces = pieces_of(text if choose.random() < 0.6 and parses(text) else choose.choice(SEEDS))
    for _ in range(MOST_TRIES):
        if parses(text := mutated(pieces, choose)):
            break
    return text.encode(errors="replace")[:longest]


def parses(text: str) -> bool:
    try:
        parse(Source("fuzz.dml", text))
    except Error:
        return False
    except Exception:
        pass  # a finding, which running it will record
    return True


class Campaign:
    def __init__(self, folder: Path, minutes: float) -> None:
        self.folder, self.end = folder, time.process_time() + 60 * minutes
        self.inputs = self.accepted = 0
        self.findings: set[str] = set()

    def try_script(self, data: bytes) -> None:
        self.inputs += 1
        before = peak_kilobytes()
        signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
        try:
            self.accepted += not examine(decode_script("fuzz.dml", data).text)
        except FileError:
            pass  # it is not text
        except (Exception, Overrun) as problem:
            place = traceback.extract_tb(problem.__traceback__)[-1]
            self.keep(f"{type(problem).__name__}-{Path(place.filename).stem}-{place.name}", data)
        signal.setitimer(signal.ITIMER_PROF, 0)
        if peak_kilobytes() - before > MOST_KILOBYTES:
            self.keep(f"memory-{self.inputs}", data)
        if time.process_time() > self.end:
            print(f"{self.inputs} scripts, {self.accepted} valid, {len(self.findings)} findings", flush=True)
            os._exit(bool(self.findings))  # libFuzzer takes any other way out for a crash

    def keep(self, name: str, data: bytes) -> None:
        if name not in self.findings:
            self.findings.add(name)
            (path := self.folder / f"{name}.dml").write_bytes(data)
            print(f"finding: {path}", flush=True)


def peak_kilobytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def overrun(*_: object) -> None:
    raise Overrun


def main(folder: str, minutes: str = "10") -> None:
    (corpus := Path(folder, "corpus")).mkdir(parents=True, exist_ok=True)
    for number, text in enumerate(SEEDS):
        (corpus / f"seed-{number}").write_text(text, "utf-8")
    resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
    signal.signal(signal.SIGPROF, overrun)
    flags = [f"-max_len={LONGEST_SCRIPT}", f"-artifact_prefix={folder}/", "-verbosity=0"]
    campaign = Campaign(Path(folder), float(minutes))
    atheris.Setup([sys.argv[0], str(corpus), *flags], campaign.try_script, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
