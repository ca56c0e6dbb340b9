"""What all of our commands share."""
