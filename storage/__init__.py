"""Files by URL: filesystems, the block cache, the array formats and the checkpoint format."""
