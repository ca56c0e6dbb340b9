"""Features that the core knows nothing of, one in each folder. api/ puts them into an engine."""
