"""Quirks of SystemDS on which Apache's library depends. They apply to that library's scripts only."""

from collections.abc import Set

from matfuse.frontends.dml import syntax
from matfuse.ir import Builder, Node
from matfuse.ops.calls import call
from matfuse.ops.definition import operator
from matfuse.values import Scalar
from matfuse.values.frame import Frame

FACTOR, WORDS = "%factor", "%words"  # calls that no script can spell
HASH_BUCKETS = 16
OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}


def as_systemds_reads(expression: syntax.Expression, cells: Set[str]) -> syntax.Expression:
    """`cells` are the variables that hold a cell of a frame."""
    expression = _with_numbers(expression, cells) if cells else expression
    if isinstance(expression, syntax.Apply) and expression.function == "list" and all(expression.keywords):
        return _in_hash_order(expression)
    match expression:
        # `dedup` names a Java method here, in place of a specification and its metadata.
        case syntax.Apply("transformapply", (row, syntax.Literal("UtilFunctions.cleanAndTokenizeRow"))):
            return syntax.Apply(WORDS, (row,), (None,), expression.span)
    return _without_negation(expression)


def cell_variables(function: syntax.Function) -> set[str]:
    """Those that are assigned `as.scalar(F[...])`, for a parameter `F` that is a frame."""
    frames = {parameter.name for parameter in function.parameters if parameter.type_name == "frame"}
    cells = set()
    for statement in syntax.statements_in(function.body) if frames else ():
        match statement:
            case syntax.Assign(syntax.Name(name), syntax.Apply("as.scalar", (syntax.Indexed(source),))):
                cells |= {name} if source in frames else set()
    return cells


def _with_numbers(expression: syntax.Expression, cells: Set[str]) -> syntax.Expression:
    """A cell's text is its number as an argument of `rand`, and 0 as a factor. `bandit` needs both."""

    def passed_to(function: str, operand: syntax.Expression) -> syntax.Expression:
        is_cell = isinstance(operand, syntax.Name) and operand.name in cells
        return syntax.Apply(function, (operand,), (None,), operand.span) if is_cell else operand

    match expression:
        case syntax.Apply("rand", arguments):
            return expression._replace(arguments=tuple(passed_to("as.double", each) for each in arguments))
        case syntax.Chain(links=(syntax.Link("*", factor) as link,)):
            return expression._replace(links=(link._replace(operand=passed_to(FACTOR, factor)),))
    return expression


@operator()
def AS_FACTOR(cell: Scalar) -> Scalar:
    return 0.0 if isinstance(cell, str) else cell


@operator()
def WORDS_OF(cells: Frame) -> Frame:
    """The words in a frame's cells, in lower case, as a column."""
    from matfuse.ops.library.frames.mapper import words_of

    return words_of(cells)


def _in_hash_order(call: syntax.Apply) -> syntax.Apply:
    """A named list has the order of a Java hash table, by which `hyperband` indexes one."""
    buckets = [_java_hash(keyword.name) % HASH_BUCKETS for keyword in call.keywords if keyword]
    order = sorted(range(len(buckets)), key=buckets.__getitem__)
    return call._replace(
        arguments=tuple(call.arguments[at] for at in order), keywords=tuple(call.keywords[at] for at in order)
    )


def _java_hash(name: str) -> int:
    code = 0
    for character in name:
        code = (31 * code + ord(character)) % 2**32
    return code ^ (code >> 16)


def _without_negation(expression: syntax.Expression) -> syntax.Expression:
    """`!(a < b)` and `(a < b) == 0` are `a >= b`. `imputeByMode` drops missing values so."""
    match expression:
        case syntax.Apply("!", (syntax.Chain() as test,)) | syntax.Chain(
            syntax.Chain() as test, (syntax.Link("==", syntax.Literal(0)),)
        ) if test.links[-1].operator in OPPOSITES:
            *before, last = test.links
            return test._replace(links=(*before, last._replace(operator=OPPOSITES[last.operator])))
    return expression


def as_meant(function: syntax.Function) -> syntax.Function:
    """A `Boolean` parameter whose default is a count, such as 3, holds a count.

    `topk_cleaning` passes its number of folds through one, and SystemDS leaves that number as it is.
    """

    def mended(parameter: syntax.Declaration) -> syntax.Declaration:
        match parameter:
            case syntax.Declaration(_, "boolean", syntax.Literal(int(default))) if default > 1:
                return parameter._replace(type_name="int")
        return parameter

    return function._replace(parameters=tuple(map(mended, function.parameters)))


def without_nan(build: Builder, rounded: Node) -> Node:
    """`round(NaN)` is 0. Otherwise `glm` never ends once a step changes nothing."""
    return call(build, "ifelse", call(build, "is.nan", rounded), build.literal(0.0), rounded)


def with_uneven_channels(build: Builder, normalised: Node) -> Node:
    """Batch normalisation only warns if its parameters do not fit the images, as in `mbconv`."""
    from matfuse.ops.library.nn.uneven_channels import FORGIVING

    return build.add(FORGIVING[normalised.op.name], *normalised.inputs)
