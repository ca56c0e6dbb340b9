"""Running the engine's unit tests on an answer, in a separate process in case it crashes."""
