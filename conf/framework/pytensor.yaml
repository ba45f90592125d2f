# PyTensor, from the extra `pytensor`. It runs on NumPy, so it is the slowest and uses no GPU.
name: pytensor
