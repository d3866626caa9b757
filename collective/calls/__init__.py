"""Messages, and what they share with collectives: futures, callbacks and errors."""
