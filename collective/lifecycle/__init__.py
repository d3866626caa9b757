"""How a group forms, splits, is replaced by the next, and ends."""
