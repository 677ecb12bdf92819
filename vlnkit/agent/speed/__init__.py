"""Packed tokens and CUDA graphs, which make the network fast without changing its results."""
