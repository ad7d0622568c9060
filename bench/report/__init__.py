"""Measures the kernels beside the machine's limits and their peers, and prints the ratios."""
