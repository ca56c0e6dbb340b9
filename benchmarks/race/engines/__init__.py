"""One file for each engine. Each is imported only in that engine's own process, and holds:

    convert(source, folder, settings)    write the engine's own files to `folder`, if it has any
    Engine(folder, settings, threads)
        .generate(requests, settings) -> Run    greedily, from an empty cache, to the last token
        .start_conversations(lengths, settings) -> Reply    which keeps its cache between turns
        .logits(window) -> array                [predictions, vocabulary], for its second half

`source` is the model as transformers saves it. The settings of a run may differ from those of
loading, where a workload has better ones.
"""


def second_half(window: list[int]) -> slice:
    """Return the rows, among the logits of `window[:-1]`, that are scored."""
    return slice(len(window) // 2, None)


def engine_options(settings: dict) -> dict:
    """Return the settings without those that only say which files to load."""
    return {key: value for key, value in settings.items() if key not in ("format", "converter")}
