"""The primitives. Each states its index maps, from which fusion, partitioning and cost follow."""
