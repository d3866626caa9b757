"""What each member is doing, and who is holding a call up."""
