"""Stands for a library that follows the array API standard, and knows nothing of ringleader."""

import numpy as np


def fails(name, *arrays):
    try:
        getattr(arrays[0].__array_namespace__().linalg, name)(*arrays)
    except np.linalg.LinAlgError:
        return True
    return False


def inverse_or_nearest(matrix):
    xp = matrix.__array_namespace__()
    try:
        return xp.linalg.inv(matrix)
    except np.linalg.LinAlgError:
        return xp.linalg.pinv(matrix)
