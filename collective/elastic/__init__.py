"""A process's place in a job whose members come and go."""
