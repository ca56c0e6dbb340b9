"""The ways in which weights are saved. Start at opening.py: every format ends as a Checkpoint."""
