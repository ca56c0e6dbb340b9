"""From a name, a folder or a file to a model and its tokenizer. Start at load.py."""
