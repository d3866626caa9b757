"""The path of an op on values: its device, its outputs' shapes, its submission or its trace."""
