"""Library functions that come in two forms: `s_NAME` for a scalar first argument, and `m_NAME` otherwise."""

from matfuse.frontends.dml import syntax
from matfuse.ir import Facts
from matfuse.ops.definition import operator
from matfuse.values import Value

KIND_TEST = "%is_scalar"  # a call that no script can spell


@operator(facts=lambda x: Facts.constant(x.is_scalar))  # so that the branch goes once the kind is known
def IS_SCALAR(x: Value) -> bool:
    return isinstance(x, int | float | str)


def dispatcher(name: str, for_scalar: syntax.Function, for_matrix: syntax.Function) -> syntax.Function:
    """A function with the matrix form's parameters, which hands them to the form that fits."""
    span = for_matrix.span
    parameters, results = (
        tuple(declaration._replace(type_name="unknown") for declaration in declarations)
        for declarations in (for_matrix.parameters, for_matrix.results)
    )
    arguments = tuple(syntax.Name(parameter.name, span) for parameter in parameters)
    targets = tuple(syntax.Name(result.name, span) for result in results)
    scalar_call, matrix_call = (
        syntax.Unpack(targets, syntax.Apply(form.name, arguments, (None,) * len(arguments), span), span)
        for form in (for_scalar, for_matrix)
    )
    test = syntax.Apply(KIND_TEST, arguments[:1], (None,), span)
    body = syntax.If((syntax.Branch(test, (scalar_call,), span),), (matrix_call,))
    return syntax.Function(name, parameters, results, (body,), span)
