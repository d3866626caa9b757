"""fsspec's plugins, and what it takes to get the truth from each."""
