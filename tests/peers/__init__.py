"""Real programs that the tests talk to, and a few small ones that fail on demand."""
