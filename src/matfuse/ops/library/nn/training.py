"""What `paramserv` takes. Training calls the script's own functions, so the runtime does that."""

from matfuse.ir import Facts, Kind
from matfuse.ops.definition import operator
from matfuse.support.errors import ArgumentError, ShapeError, did_you_mean
from matfuse.values import Matrix, Scalar
from matfuse.values.lists import DmlList

CHOICES = {
    "mode": ("LOCAL", "REMOTE_SPARK"),
    "utype": ("BSP", "ASP", "SBP"),
    "freq": ("BATCH", "EPOCH", "NBATCHES"),
    "scheme": ("DISJOINT_CONTIGUOUS", "DISJOINT_ROUND_ROBIN", "DISJOINT_RANDOM", "OVERLAP_RESHUFFLE"),
}
FEDERATED = (
    "FEDERATED", "KEEP_DATA_ON_WORKER", "SHUFFLE", "REPLICATE_TO_MAX", "SUBSAMPLE_TO_MIN", "BALANCE_TO_AVG",
)  # fmt: skip
LEAST = {"epochs": 1, "batchsize": 1, "k": 1, "nbatches": 1, "num_backup_workers": 0}


def is_true(flag: Scalar | None) -> bool:
    """SystemDS also takes such a flag in quotes."""
    return flag.upper() == "TRUE" if isinstance(flag, str) else bool(flag)


def _checked(*inputs: Facts) -> Facts:
    given = {parameter.name: facts for parameter, facts in zip(PARAMSERV.parameters, inputs)}
    for name, choices in CHOICES.items():
        if isinstance(choice := given[name].value, str) and choice not in choices:
            raise _no_such_choice(name, choice)
    for name, least in LEAST.items():
        if isinstance(count := given[name].value, int) and count < least:
            raise ArgumentError(f"`{name}` of `paramserv` must be at least {least}, not {count}")
    if given["utype"].value == "ASP" and is_true(given["modelAvg"].value):
        raise ArgumentError("`paramserv` cannot average models without rounds", hint='give utype="BSP"')
    features, labels = given["features"], given["labels"]
    if features.is_sized and labels.is_sized and labels.shape[0] < features.shape[0]:
        raise ShapeError(f"`features` has {features.shape[0]} rows, and `labels` only {labels.shape[0]}")
    return Facts(Kind.LIST)


def _no_such_choice(name: str, choice: str) -> ArgumentError:
    listed = f"its choices are {', '.join(CHOICES[name])}"
    if choice in FEDERATED:
        return ArgumentError(f'{name}="{choice}" needs federated execution, which matfuse lacks', hint=listed)
    hint = did_you_mean(choice, CHOICES[name]) or listed
    return ArgumentError(f'`{name}` of `paramserv` cannot be "{choice}"', hint=hint)


@operator("paramserv", facts=_checked, work=lambda *_: 0, reads_cells=False)
def PARAMSERV(
    model: DmlList,
    features: Matrix,
    labels: Matrix,
    upd: str,
    agg: str,
    epochs: int,
    hyperparams: DmlList | None = None,
    batchsize: int = 64,
    k: int | None = None,
    utype: str = "ASP",
    freq: str = "EPOCH",
    nbatches: int = 1,
    scheme: str = "DISJOINT_CONTIGUOUS",
    seed: int = -1,
    modelAvg: bool | str = False,
    num_backup_workers: int = 1,
    mode: str | None = None,
    val: str | None = None,
    val_features: Matrix | None = None,
    val_labels: Matrix | None = None,
    checkpointing: Scalar | None = None,
    runtime_balancing: Scalar | None = None,
    weighting: Scalar | None = None,
    he: Scalar | None = None,
) -> DmlList:
    """The model after training on `k` workers. For each batch of rows, the function that `upd` names gives
    gradients, and the one that `agg` names applies them. The last four parameters have no effect.
    """
    arguments = locals()  # this operator only gathers them, for the statement that trains
    return DmlList(arguments.values(), arguments)
