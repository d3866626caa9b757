"""gRPC between tasks: the event loop, channels, listeners and the handshake."""
