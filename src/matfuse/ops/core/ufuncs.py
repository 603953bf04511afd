"""The map that each of NumPy's ufuncs is, by its name."""

from matfuse.ops.core import arithmetic as core
from matfuse.ops.core import elementary as own
from matfuse.ops.core.map import Cellwise

UFUNCS: dict[str, Cellwise] = {
    "add": core.ADD, "subtract": core.SUBTRACT, "multiply": core.MULTIPLY, "divide": core.DIVIDE,
    "negative": core.NEGATE, "square": core.SQUARE, "sqrt": core.SQRT, "power": core.POWER,
    "float_power": core.POWER, "exp": core.EXP, "log": core.LOG, "log1p": own.LOG1P,
    "sin": core.SIN, "cos": core.COS, "tan": core.TAN, "sinh": core.SINH, "cosh": core.COSH,
    "tanh": core.TANH, "arcsin": core.ASIN, "arccos": core.ACOS, "arctan": core.ATAN,
    **{f"arc{name[1:]}" if name[0] == "a" else name: op for name, op in own.LIBM.items()},
    "minimum": core.MINIMUM, "maximum": core.MAXIMUM, "absolute": core.ABS, "fabs": core.ABS,
    "sign": core.SIGN, "copysign": own.COPYSIGN, "floor": core.FLOOR, "ceil": core.CEIL, "trunc": own.TRUNC,
    "rint": own.RINT, "floor_divide": own.FLOOR_DIVIDE, "remainder": own.MODULUS,
    "equal": core.EQUAL, "not_equal": core.UNEQUAL, "less": core.LESS, "less_equal": core.AT_MOST,
    "greater": core.GREATER, "greater_equal": core.AT_LEAST, "isnan": core.IS_NAN, "isinf": core.IS_INFINITE,
    "logical_and": core.AND, "logical_or": core.OR, "logical_xor": core.XOR, "logical_not": core.NOT,
    "bitwise_and": own.BIT_AND, "bitwise_or": own.BIT_OR, "bitwise_xor": own.BIT_XOR, "invert": own.BIT_NOT,
}  # fmt: skip
