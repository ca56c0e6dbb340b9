"""A second, larger prefix cache, which outlives the engine and can be shared with others."""
