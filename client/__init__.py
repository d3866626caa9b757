"""The client: a program's contexts, and the tensors and ops that it sends to workers."""
