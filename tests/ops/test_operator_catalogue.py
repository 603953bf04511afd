"""The catalogue as a whole: complete, documented, quick to import, and the same in another process."""

import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from support import run_dml

from matfuse.frontends.dml.catalogue import BUILTINS
from matfuse.frontends.dml.refusals import REFUSED
from matfuse.support import errors

# The builtins of SystemDS 3.4.0 that are not written in DML, less those that the language itself handles.
SYSTEMDS = """
    abs acos aggregate append applySchema as.boolean as.double as.frame as.integer as.list as.logical
    as.matrix as.scalar asin atan autoDiff avg avg_pool avg_pool_backward batch_norm2d batch_norm2d_backward
    bias_add bias_multiply bitwAnd bitwOr bitwShiftL bitwShiftR bitwXor castAsScalar cbind cdf ceil ceiling
    centralMoment cholesky colCountDistinct colCountDistinctApprox colMaxs colMeans colMins colnames
    colProds colSds colSums colVars compress contains conv2d conv2d_backward_data conv2d_backward_filter cos
    cosh countDistinct countDistinctApprox cov ctable cummax cummin cumprod cumsum cumsumprod decompress det
    detectSchema diag dropInvalidLength dropInvalidType eigen einsum exp fft fft_linearized floor freplicate
    getCategoricalMask groupedAggregate icdf ifelse ifft ifft_linearized interQuantile interQuartileMean inv
    inverse is.infinite is.na is.nan isInf isNA isNaN length lineage list local log lower.tri lstm
    lstm_backward lu map max max_pool max_pool_backward mean median min moment ncol nrow order outer
    paramserv pchisq pexp pf pmax pmin pnorm ppred prod pt qchisq qexp qf qnorm qr qt quantile
    quantize_compress range rbind rcm remove removeEmpty replace rev roll round rowClassMeet
    rowCountDistinct rowCountDistinctApprox rowcumsum rowIndexMax rowIndexMin rowMaxs rowMeans rowMins
    rowProds rowSds rowSums rowVars sample sd seq sign sin sinh solve sqrt sqrtMatrixJava stft sum svd t
    table tan tanh time tokenize toString tr trace transformapply transformcolmap transformdecode
    transformencode transformmeta typeof unique upper.tri valueSwap var xor
""".split()  # noqa: SIM905


def test_each_builtin_of_systemds_is_either_defined_or_refused():
    assert [name for name in SYSTEMDS if (name in BUILTINS) == (name in REFUSED)] == []


@pytest.mark.parametrize("name", sorted(REFUSED.keys() - {"externalFunction"}))
def test_a_refused_builtin_stops_the_script_before_it_starts(name, capsys):
    with pytest.raises(errors.ParseError) as caught:
        run_dml(f'print("started"); if (FALSE) x = {name}(1)')
    assert name in caught.value.message and caught.value.hint == REFUSED[name]


def test_the_reference_page_is_current():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "operator_docs.py"))
    assert tool["PAGE"].read_text() == tool["page"](), "run: python tools/operator_docs.py"


def test_the_index_of_modules_is_current():
    tool = Path(__file__).parents[2] / "tools" / "builtin_index.py"
    done = subprocess.run([sys.executable, tool, "--check"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_name_loads_its_own_overloads_and_no_others():
    listing = "[[each.key for each in builtins_named(name)] for name in ('toString', 'cbind', '[]', 'nope')]"
    code = f"import sys; from matfuse.ops.lookup import builtins_named; print({listing}); print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    overloads, loaded = printed.splitlines()
    assert overloads == str(eval(listing, {"builtins_named": lambda name: BUILTINS.get(name, [])}))
    assert "matfuse.ops.library.joining" in loaded and "matfuse.ops.library.linalg" not in loaded


def test_every_builtin_is_itself_after_pickling():
    for builtins in BUILTINS.values():
        assert all(pickle.loads(pickle.dumps(builtin)) is builtin for builtin in builtins)


def test_the_catalogue_imports_nothing_slow():
    code = "import sys, matfuse.frontends.dml.catalogue; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"scipy", "pyarrow", "llvmlite", "numpy.random", "numpy.fft", "decimal"} & set(loaded)


def test_the_order_of_overloads_does_not_depend_on_what_was_imported_first():
    first = "import matfuse.ops.library.frames, matfuse.ops.library.joining, matfuse.ops.library.casts"
    listing = "sorted((name, [each.key for each in overloads]) for name, overloads in BUILTINS.items())"
    code = f"{first}; from matfuse.frontends.dml.catalogue import BUILTINS; print({listing})"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == str(eval(listing))
