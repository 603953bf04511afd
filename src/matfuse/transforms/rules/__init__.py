"""The rules. Importing a module registers them; at one node, earlier rules are tried first."""

# isort: off
from matfuse.transforms.rules import identities  # noqa: F401
from matfuse.transforms.algebra import search  # noqa: F401
from matfuse.transforms.rules import products  # noqa: F401
from matfuse.transforms.rules import transposes  # noqa: F401
from matfuse.transforms.rules import sums  # noqa: F401
from matfuse.transforms.rules import slices  # noqa: F401
from matfuse.transforms.rules import parts  # noqa: F401
from matfuse.transforms.rules import kronecker  # noqa: F401
from matfuse.transforms.rules import stored_cells  # noqa: F401
