"""`Arrays`. A stream is its list of elements."""

import math
from typing import Any

from matfuse.ops.library.frames.java.members import method
from matfuse.ops.library.frames.java.values import BLANKS, BOXES, TEXTS, Thrown, object_text, wrapper
from matfuse.values import require_memory


def _declare(type: str, blank: Any) -> None:
    text_of = TEXTS.get(type, object_text)
    method(f"static String Arrays.toString({type}[])")(lambda array: f"[{', '.join(map(text_of, array))}]")

    @method(f"static {type}[] Arrays.copyOfRange({type}[], int, int)")
    def part(array: list[Any], begin: int, end: int) -> list[Any]:
        if not 0 <= begin <= min(end, len(array)):
            cause = f"an array of length {len(array)} has no part from {begin} to {end}"
            raise Thrown("ArrayIndexOutOfBoundsException", cause)
        require_memory(8 * (end - begin), f"an array of {end - begin} elements")
        return array[begin:end] + [blank] * (end - len(array))

    method(f"static {type}[] Arrays.copyOf({type}[], int)")(lambda array, length: part(array, 0, length))


for _type in (*BOXES, "String", "Object"):
    _declare(_type, BLANKS.get(_type))

method("static List Arrays.asList(String...)", "static IntStream Arrays.stream(int[])")(list)
method("static DoubleStream Arrays.stream(double[])")(list)
method("boolean List.contains(Object)")(list.__contains__)
method("int List.indexOf(Object)")(lambda items, item: items.index(item) if item in items else -1)
method("int List.size()", "long IntStream.count()", "long DoubleStream.count()")(len)
method("int IntStream.sum()")(lambda numbers: wrapper("int")(sum(numbers)))
method("IntStream String.chars()")(lambda text: [*map(ord, text)])


@method("double DoubleStream.sum()")
def compensated_sum(numbers: list[float]) -> float:
    """Kahan's sum."""
    total = excess = 0.0
    for number in numbers:
        term = number - excess
        total, excess = total + term, (total + term) - total - term
    return total - excess if math.isfinite(total - excess) else sum(numbers, 0.0)
