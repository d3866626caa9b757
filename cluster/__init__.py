"""Who the tasks are, how they reach and trust each other, and which one leads."""
