"""From a model as it is given to a network that the prover can bound. What is not on the lists here is refused."""
