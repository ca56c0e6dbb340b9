"""Keeping an engine's steps, to save them and to look at them."""
