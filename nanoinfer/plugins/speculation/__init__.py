"""Guessing the next few tokens cheaply, and checking all of the guesses in one forward pass."""
