"""Real ranks in network namespaces, under kills, freezes and partitions. It needs root and nft."""
