"""The array namespace: the array API standard's signatures, over the op table."""
