"""Running the kernel of a fused step."""
