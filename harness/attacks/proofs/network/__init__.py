"""The prover for ReLU networks: a graph of layers, its bounds over a box of inputs, and branching."""
