"""The rules. Importing a module registers them; at one node, earlier rules are tried first."""

# isort: off
from matfuse.transforms.rules import identities  # noqa: F401
from matfuse.transforms.rules import matrix_chains  # noqa: F401
from matfuse.transforms.rules import cell_chains  # noqa: F401
from matfuse.transforms.rules import products  # noqa: F401
from matfuse.transforms.rules import transposes  # noqa: F401
from matfuse.transforms.rules import sums  # noqa: F401
from matfuse.transforms.rules import distances  # noqa: F401
from matfuse.transforms.rules import slices  # noqa: F401
