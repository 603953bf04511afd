"""Machine code: a loop builder over LLVM, the fused row-tile kernels made with it, and their threads."""
