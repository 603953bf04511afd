"""SystemDS's builtins that matfuse does not have, each with the reason or what to use instead."""

REFUSED: dict[str, str] = {
    "autoDiff": "it reads SystemDS's lineage traces; call the layers' backward functions",
    "externalFunction": "it names a Java class; write the function in DML, or call the script from Python",
    "federated": "there is no federated execution; read the data here, or run with `-exec dask`",
    "interQuantile": "it always fails in SystemDS too; use `quantile` and `removeEmpty`",
    "lineage": "there are no lineage traces; `-explain` shows how a value is computed",
    "range": "SystemDS rejects it too; use `min` and `max`",
    "rcm": "its class numbers follow Java's hash order; use `table` on each pair of rows",
    "rowClassMeet": "its class numbers follow Java's hash order; use `table` on each pair of rows",
    "tensor": "every matrix has two dimensions; lay further ones out along the columns",
    "transform": "use `transformencode` and `transformapply`",
}
