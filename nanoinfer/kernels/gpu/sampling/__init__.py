"""sampling/top_k.py for a whole batch, on the GPU, with no sort. calls.py has the outline."""
