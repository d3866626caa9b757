"""What each rank is doing, and who is holding a call up."""
