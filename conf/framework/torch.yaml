# PyTorch.
name: torch
