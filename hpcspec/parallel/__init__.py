"""Row ownership, exchanges, the process grid, shared failure, random numbers and threads."""
