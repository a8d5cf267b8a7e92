"""What compiled kernels share. Any edit in this folder starts a new kernel cache."""
