"""How an operator is defined: one annotated function, and optionally what the compiler may know of it.

    @operator("rev", facts=lambda X: X)
    def reverse_rows(X: Matrix) -> Matrix:
        '''The rows in the opposite order.'''

The annotations say what is accepted and how it arrives: `Dense` is any matrix made dense, `int` any number
truncated. Several definitions may share a name, and the arguments choose among them.
Annotations are read as objects, so the module must not use `from __future__ import annotations`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain, repeat
from typing import Any, TypedDict, Unpack

from matfuse.ir import Facts, IndexMaps, Kind, Node, NodeBuilder, Operator, Routine
from matfuse.ops.signature import Parameter, facts_of, parameters_of, promised_by
from matfuse.support.settings import machine_memory
from matfuse.values import Value
from matfuse.values.memory import require_dense

BUILTINS: dict[str, list[Builtin]] = {}  # by the names that DML calls them


class Builtin(Operator):
    """An operator with named parameters, which a program can call."""

    parameters: tuple[Parameter, ...]
    doc: str

    def register(self, names: Sequence[str]) -> None:
        for name in names:
            BUILTINS.setdefault(name, []).append(self)

    def each_parameter(self) -> chain[Parameter]:
        """The parameter of each input, however many there are."""
        return chain(self.parameters, repeat(self.parameters[-1]) if self.parameters else ())

    def accepts(self, inputs: Sequence[Facts], loosely: bool) -> bool:
        return all(parameter.fits(facts, loosely) for parameter, facts in zip(self.each_parameter(), inputs))

    def check_kinds(self, inputs: Sequence[Facts]) -> None:
        for parameter, facts in zip(self.each_parameter(), inputs):
            if not parameter.fits(facts, loosely=True):
                raise parameter.mismatch(self.name, facts)

    def __reduce__(self) -> tuple[Any, ...]:
        # By reference, so that an operator is still itself in another process.
        return _builtin_by_key, (self.key,)

    @property
    def key(self) -> tuple[str, str]:
        """The module that defines it, and what tells it from the others there."""
        return type(self).__module__, self.name

    def __new__(cls, *_: Any, **__: Any) -> Any:
        _ALL.append(builtin := super().__new__(cls))
        return builtin


_ALL: list[Builtin] = []


def _builtin_by_key(key: tuple[str, str]) -> Builtin:
    import importlib

    importlib.import_module("matfuse.frontends.dml.catalogue")
    importlib.import_module(key[0])
    return next(builtin for builtin in _ALL if builtin.key == key)


class Traits(TypedDict, total=False):
    """The attributes of `Operator` that a definition may set."""

    is_barrier: bool
    only_tells: bool
    routine: Routine
    distributed: str
    working_copies: int
    is_quadratic: bool
    measure: Callable[..., float]
    reads_cells: bool
    reads_part: bool
    reads_strides: bool
    is_dense_algebra: bool
    expands_at_any_size: bool
    encoded_from: int
    encoder: str


class Definition(Builtin):
    """A builtin made by `@operator`. Calling it runs the function itself, with no check or conversion."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        facts: Callable[..., Facts] | None,
        work: Callable[..., float] | None,
        expand: Callable[..., Node | None] | None,
        effect: bool | Callable[..., bool],
        index_maps: IndexMaps | Callable[..., IndexMaps | None] | None,
        traits: Traits,
    ) -> None:
        self.name = name
        self.function = function
        self.doc = function.__doc__ or ""
        self._facts, self._work, self._expand, self._effect = facts, work, expand, effect
        self._index_maps = index_maps
        vars(self).update(traits)

    # Annotations are read at first use, since a program calls few of the operators.
    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        return parameters_of(self.function)

    @cached_property
    def promised(self) -> Facts:
        """What the return annotation says for certain, whereas the facts of a result may only guess."""
        return promised_by(self.function.__annotations__["return"])

    @property
    def key(self) -> tuple[str, str]:
        return self.function.__module__, f"{self.function.__qualname__} {self.name}"

    def __call__(self, *values: Any, **named: Any) -> Any:
        return self.function(*values, **named)

    def facts(self, *inputs: Facts) -> Facts:
        self.check_kinds(inputs)
        if self._facts is None:
            return self.promised
        if any(facts.kind is Kind.UNKNOWN for facts in inputs):
            inputs = tuple(map(Parameter.presume, self.each_parameter(), inputs))
            return self.promised if Kind.UNKNOWN in [facts.kind for facts in inputs] else self.facts(*inputs)
        return self._facts(*map(Parameter.convert_facts, self.each_parameter(), inputs))

    def has_effect(self, *inputs: Facts) -> bool:
        return self._effect if isinstance(self._effect, bool) else self._effect(*inputs)

    def reference(self, *values: Any) -> Any:
        inputs = [facts_of(value) for value in values]
        result = self.facts(*inputs)
        if not self.accepts(inputs, loosely=False):  # a 1 x 1 matrix stands for a number, yet to be checked
            values = tuple(map(Parameter.convert, self.each_parameter(), values))
            result = self.facts(*map(facts_of, values))
        if self.promised.sparse is False and not result.is_opaque:
            require_dense(*result.shape)
        return self._convert_and_run(*values)

    def bind(self, *inputs: Facts) -> Callable[..., Value]:
        is_known = _is_settled if self._facts else _has_known_type  # with no `facts`, only types are checked
        is_checked = all(map(is_known, inputs)) and self.accepts(inputs, loosely=False)
        if not is_checked or (self.promised.sparse is False and self.facts(*inputs).bytes > machine_memory()):
            return self.reference
        return (
            self.function
            if all(map(Parameter.keeps, self.each_parameter(), inputs))
            else self._convert_and_run
        )

    def expand(self, build: NodeBuilder, *inputs: Node) -> Node | None:
        return self._expand(build, *inputs) if self._expand else None

    def index_maps(self, result: Facts, *inputs: Facts) -> IndexMaps | None:
        maps = self._index_maps(result, *inputs) if callable(self._index_maps) else self._index_maps
        if maps is None or not self.accepts(inputs, loosely=False):
            return None
        return maps._replace(inputs=maps.inputs + ("",) * (len(inputs) - len(maps.inputs)))

    def work(self, result: Facts, *inputs: Facts) -> float:
        return (self._work or super().work)(result, *inputs)

    def _convert_and_run(self, *values: Value) -> Any:
        return self.function(*map(Parameter.convert, self.each_parameter(), values))


def _is_settled(facts: Facts) -> bool:
    """Whether the value itself could tell a facts function nothing more."""
    if facts.is_scalar:
        return facts.value is not None
    return facts.kind in (Kind.NOTHING, Kind.FACTORS) or (facts.is_tensor and not facts.is_opaque)


def _has_known_type(facts: Facts) -> bool:
    return (
        facts.kind is Kind.LIST or _is_settled(facts) or (facts.is_scalar and facts.scalar_type is not None)
    )


def operator(
    *names: str,
    facts: Callable[..., Facts] | None = None,
    work: Callable[..., float] | None = None,
    expand: Callable[..., Node | None] | None = None,
    effect: bool | Callable[..., bool] = False,
    index_maps: IndexMaps | Callable[..., IndexMaps | None] | None = None,
    **traits: Unpack[Traits],
) -> Callable[[Callable[..., Any]], Definition]:
    """Define an operator that DML calls by any of `names`; with none, only the compiler uses it.

    facts(*inputs)          The result's facts, from inputs whose kinds are known and whose sizes and values
                            may not be. It raises for inputs that cannot work, and always runs with the real
                            sizes and values before the function does. Without it the return annotation is
                            all that is known, and work on a matrix result is planned once that exists.
    work(result, *inputs)   Arithmetic operations, where that is more than a pass over the cells.
    expand(build, *nodes)   The same in simpler operators, which rewrites and fusion see through; or None.
    effect                  True, or a function of the inputs' facts.
    index_maps              Those of the result and the leading inputs, or a function like `work` for them.
                            They are enough to run it on partitions.
    """

    def define(function: Callable[..., Any]) -> Definition:
        definition = Definition(
            names[0] if names else function.__name__,
            function,
            facts,
            work,
            expand,
            effect,
            index_maps,
            traits,
        )
        definition.register(names)
        return definition

    return define
