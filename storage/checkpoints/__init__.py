"""The checkpoint format, which docs/checkpoints.md describes.

No file is ever replaced, so a store need only make each new file appear atomically.
Each attempt to save a step has its own folder, and is complete once its manifest is there.
"""
