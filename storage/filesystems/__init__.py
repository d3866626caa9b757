"""Local files, and remote ones through fsspec and a cache."""
