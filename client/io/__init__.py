"""Files: `load` and `save`, checkpoints, and the nested state that those hold."""
