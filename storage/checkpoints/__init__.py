"""The checkpoint format, which docs/checkpoints.md describes.

No file is ever replaced, so it needs no more of a store than that a file appears whole.
Each try at saving a step has a folder of its own, and counts once its manifest is there.
"""
