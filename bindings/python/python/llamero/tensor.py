"""The tensor library, with NumPy arrays in and out. Axes are in NumPy's order, which is the reverse of ggml's."""

from ._native import Backend, Plan, Tensor

__all__ = ["Backend", "Plan", "Tensor"]
