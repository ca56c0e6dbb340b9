"""Recording a forward pass, and replaying it without its Python. Start at replay.py."""
