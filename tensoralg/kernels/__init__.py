"""The kernel generator: one loop description, printed for CUDA and for LLVM."""
