from __future__ import annotations

import os

from matfuse.support.errors import FileError, did_you_mean
from matfuse.systemds.operator.nodes.functions import DmlFunction
from matfuse.systemds.script_building.dag import Import
from matfuse.systemds.script_building.strings import quoted
from matfuse.systemds.search import library_path, modules_of
from matfuse.systemds.session import Session


class Source:
    """The functions of a DML file, as attributes. The file is found as DML's `source` finds it."""

    def __init__(self, sds_context: Session, path: str | os.PathLike[str], name: str) -> None:
        self.sds_context, self.operation = sds_context, quoted(os.fspath(path).replace(os.sep, "/"))
        self.__name = name
        file = Import(self.operation, name)
        try:
            modules = modules_of(f"source({file.path}) as {name}", library_path())
        except FileError as error:
            hint = f"; {error.hint}" if error.hint else ""
            raise FileNotFoundError(error.message + hint) from None
        (wanted,) = modules.main.script.imports.values()
        for function in modules.imported(modules.main, wanted).script.functions.values():
            setattr(
                self,
                function.name,
                DmlFunction(function.name, function, function.parameters, file, sds_context),
            )

    def __getattr__(self, name: str) -> DmlFunction:
        known = [key for key, value in vars(self).items() if isinstance(value, DmlFunction)]
        hint = did_you_mean(name, known) or f"it has {', '.join(known) or 'none'}"
        raise AttributeError(f"the file has no function `{name}`; {hint}")

    def __str__(self) -> str:
        return "SourceNode"

    def __repr__(self) -> str:
        return f"<SourceNode of the namespace `{self.__name}`>"
