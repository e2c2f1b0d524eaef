"""Holds what stands in for IPython."""
