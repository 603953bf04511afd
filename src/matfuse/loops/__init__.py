"""The tile program that a fused step becomes, lowering to it, and its loops, tiles and chunks."""
