"""Compiles the source to bytecode for an editable install, as pip does for any other.

Many containers set `PYTHONDONTWRITEBYTECODE`. There every run would compile it again, in 0.2 to 0.4 s.
"""

import compileall
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileSource(BuildHookInterface):
    def initialize(self, version, build_data):
        if version == "editable":
            compileall.compile_dir(Path(self.root, "src"), quiet=2)
