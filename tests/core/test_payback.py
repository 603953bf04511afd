"""The rule for when compiling pays, on estimates alone."""

import numpy as np
import pytest
from support import dml_values

import matfuse as mf
from matfuse.api import options
from matfuse.backends.reference.unfused import Unfused
from matfuse.compiler import fused, payback
from matfuse.compiler.payback import SECONDS_TO_IMPORT_LLVM, Ledger


@pytest.fixture(params=[False, True], ids=["first kernel", "later kernel"])
def loading(request, monkeypatch):
    """The seconds that loading LLVM would still take."""
    monkeypatch.setattr(payback, "has_loaded_llvm", lambda: request.param)
    return 0 if request.param else SECONDS_TO_IMPORT_LLVM


def test_past_and_expected_losses_add_up(loading):
    account, half = Ledger().account(0.01), (0.01 + loading) / 2
    account.lose(half)
    assert account.repays(1.01 * half) and not account.repays(0.99 * half)


def test_the_losses_of_others_pay_for_loading_but_not_for_compiling(loading):
    ledger = Ledger()
    ledger.account().lose(10)
    assert ledger.account(0.01).repays(0.011) and not ledger.account(0.01).repays(0.009)
    assert Ledger().account(0.01).repays(0.011) == (loading == 0)


def test_separate_programs_from_python_share_their_losses(monkeypatch):
    monkeypatch.setattr(options, "LEDGER", ledger := Ledger())
    losses = []
    for count in (101, 102):
        mf.run(f"s = 0; for (i in 1:{count}) s = s + i", outputs="s")
        losses.append(ledger.lost)
    assert 0 < losses[0] < losses[1]


def test_what_is_free_is_always_repaid(loading):
    assert Ledger().account(0).repays(0)


def test_a_step_with_large_intermediates_is_compiled_at_its_first_run(loading, monkeypatch):
    monkeypatch.setattr(fused, "has_loaded_llvm", payback.has_loaded_llvm)
    monkeypatch.delattr(Unfused, "run")
    x = np.full((4_500_000, 1), 2.0)
    assert dml_values("y = max(1 - x * x, 0) + x", {"x": x}, "y")["y"].min() == 2


def test_a_step_whose_rows_differ_at_each_call_repays_one_kernel(monkeypatch):
    monkeypatch.setattr(options, "LEDGER", Ledger())
    monkeypatch.setattr(payback, "has_loaded_llvm", lambda: True)
    monkeypatch.setattr(fused, "has_loaded_llvm", lambda: False)  # so that no other test's kernel is found
    f = mf.load("f = function(matrix[double] X) return (double s) { s = sum(abs(X - 3)) }").f
    runs, run = [], Unfused.run
    monkeypatch.setattr(Unfused, "run", lambda *arguments: runs.append(1) or run(*arguments))
    for rows in range(70_000, 70_008):
        assert f(np.ones((rows, 7))) == 14 * rows
    assert 0 < len(runs) < 5
