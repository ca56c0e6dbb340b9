from nanoinfer.learn.exercise import Chapter, Exercise, Hunt

GROUPS, COLUMNS = (
    "tests/kernels/quantised/test_groups.py",
    "tests/kernels/quantised/test_columns.py",
)

QUANTISE = Exercise(
    name="quantise",
    task="Turn each group of floats into whole numbers and one scale.",
    targets=("kernels/quantised/groups.py::quantise",),
    tests=(f"{GROUPS}::test_quantise_*",),
    shortcut="kernels/cpu/quantised/calls.py::QuantisedCpuKernels.fill_weight",
    hints=(
        "First find each group's scale: the size of the step that takes its largest absolute value "
        "to largest_code. A code is then a number counted in such steps.",
        "abs, then amax over the last dimension with keepdim=True, gives the largest absolute "
        "values. Round after you divide. Divide by the scale clamped to at least TINY, or zeros "
        "turn into NaN.",
    ),
)
KL_DIVERGENCE = Exercise(
    name="kl_divergence",
    task="Measure how far one model's predictions are from another's.",
    targets=("bench/quality.py::kl_divergence",),
    tests=("tests/bench/test_quality.py::test_kl_*",),
    hints=(
        "You are given logits, and need log-probabilities of both. Which of the two models says "
        "how much each token's difference counts?",
        "Use log_softmax over the last dimension, as the log of a softmax can be minus infinity. p "
        "is the exp of the log-probabilities of `exact`. Sum over the vocabulary, and not over the "
        "rows.",
    ),
)
STANDARD_PRODUCT = Exercise(
    name="standard_product",
    task="Multiply by a matrix whose columns have had their mean and spread taken out.",
    targets=("kernels/quantised/columns.py::standard_product",),
    tests=(f"{COLUMNS}::test_product_*",),
    kernels="reference",
    hints=(
        "Multiply out x[i] * (mean[i] + spread[i] * standard[o, i]), and sum over i. That gives "
        "two terms, and only one of them has anything to do with the output o.",
        "One term is a number for each token, so it needs a new last dimension before it can be "
        "added. In the other, multiply x by the spread, then round, and then take the product.",
    ),
)
HUNT = Hunt(
    name="hunt_12",
    task="Find out why a quantised model's answers depend on the other requests.",
    targets=("kernels/quantised/groups.py::round_inputs",),
    tests=(f"{GROUPS}::test_round_inputs_*",),
    kernels="reference",
    symptom=(
        '"With int8, our own model gives one seeded request different answers at different times '
        "of day. At night, when it is the only request, the answer is always the same. We tried "
        'to show you with GPT-2, but there it never happens."'
    ),
    fault=(
        """(x))
    return (codes * scales).flatten(1)[:, : x.shape[1]]
""",
        """(x.flatten()))
    return (codes * scales).flatten()[: x.numel()].view(x.shape)
""",
    ),
    hints=(
        "Numbers affect each other only if they share a scale. GPT-2's widths are 768 and 3,072. "
        "What do those have in common, that another model's might not?",
        "With 48 numbers a token, whose numbers are in the second group of 32? `into_groups` cuts "
        "the last dimension, and fills it up with zeros, which have to be cut off again.",
    ),
)

CHAPTER = Chapter(12, "Quantisation", (QUANTISE, KL_DIVERGENCE, STANDARD_PRODUCT, HUNT))
