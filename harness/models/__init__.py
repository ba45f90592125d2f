"""Architectures and weights, described without a framework, and the classifier that attacks see."""
