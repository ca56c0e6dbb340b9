"""Beam search: search.py has the algorithm, and group.py runs it in the engine."""
