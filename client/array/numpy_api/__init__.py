"""NumPy's own functions on tensors, through `__array_ufunc__` and `__array_function__`.

Each table here maps a NumPy function to its counterpart, which is made of the array namespace's.
A counterpart gets the required arguments by position, and by NumPy's names those of the others
that are not at their defaults. NumPy computes on fetched arrays instead if the counterpart does not
take one of these, returns NotImplemented, or raises InvalidTypeError.
"""
