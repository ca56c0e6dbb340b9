"""These exercises need the reference kernels, since the batched engine otherwise samples in C."""

from nanoinfer.learn.exercise import Chapter, Exercise

TESTS = "tests/sampling/test_top_k.py"

TEMPERATURE = Exercise(
    name="temperature",
    task="Sharpen or flatten a distribution, without overflow.",
    targets=("sampling/top_k.py::apply_temperature",),
    tests=(f"{TESTS}::test_temperature_*",),
    kernels="reference",
    hints=(
        "Softmax depends only on the differences between scores: add one number to all of them, "
        "and nothing changes. Which number would make dividing by a tiny temperature safe?",
        "Shift the logits so that the best is exactly 0, and only then divide. The others may "
        "become -inf, which is simply a probability of 0.",
    ),
)
TOP_K = Exercise(
    name="top_k",
    task="Keep the k likeliest tokens, and break ties by id.",
    targets=("sampling/top_k.py::top_k_ids",),
    tests=(f"{TESTS}::test_top_k_*",),
    kernels="reference",
    hints=(
        "torch.topk puts equal logits in no fixed order. The ids start out in rising order, so you "
        "want a way of ranking that keeps equal logits in that order.",
        "Look up the `stable` and `descending` arguments of torch.sort, which also returns the "
        "indices. Take care with k = 0: a slice [:0] is empty.",
    ),
)
TOP_P = Exercise(
    name="top_p",
    task="Keep just enough tokens to cover a share of the probability.",
    targets=("sampling/top_k.py::top_p_count",),
    tests=(f"{TESTS}::test_top_p_*",),
    kernels="reference",
    hints=(
        "Write down the running totals of [0.5, 0.25, 0.125, 0.125]. For a top_p of 0.6, how many "
        "totals fall short, and how many tokens do you need?",
        "cumsum gives the running totals. You need every token whose total is still below top_p, "
        "and one more, but never more than there are. Rounding can take the total to 1 too early, "
        "or never, so handle a top_p of 1 separately.",
    ),
)
GUMBEL_MAX = Exercise(
    name="gumbel_max",
    task="Draw a token by adding noise and taking the best.",
    targets=("sampling/top_k.py::gumbel_max",),
    tests=(f"{TESTS}::test_gumbel_max_*",),
    kernels="reference",
    hints=(
        "No softmax is needed. Each token gets a random number of its own, which is added to its "
        "score. The token with the largest sum is the sample.",
        "Add the noise to the scores and find the largest. argmax gives its index in the list. "
        "Look up the token id at that index, and convert that tensor to an int.",
    ),
)

CHAPTER = Chapter(2, "Sampling", (TEMPERATURE, TOP_K, TOP_P, GUMBEL_MAX))
