"""From a photo to what a vision model takes: square tiles of pixels, and their place in a text."""
