"""All the forms, by importing every module that declares some."""

import importlib
import pkgutil

from matfuse.backends.distributed import forms
from matfuse.backends.distributed.job import FORMS

for _module in pkgutil.iter_modules(forms.__path__):
    importlib.import_module(f"{forms.__name__}.{_module.name}")

__all__ = ["FORMS"]
