"""The array API standard's linear algebra extension."""

from ringleader.client.array.functions import inv, matmul

__all__ = ["inv", "matmul"]
