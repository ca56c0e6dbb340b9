from nanoinfer.learn.exercise import Chapter, Exercise, Hunt

TESTS = "tests/plugins/structured/test_automaton.py"

WALK = Exercise(
    name="walk",
    task="Follow some bytes through an automaton.",
    targets=("plugins/structured/automaton.py::walk",),
    tests=(f"{TESTS}::test_walk_*",),
    engine="batched",
    hints=(
        "A loop over bytes gives ints, which are what the dicts have as keys. Each byte is looked "
        "up in the dict of the state that the byte before it led to.",
        "Give up as soon as a byte is missing. Take care: 0 is a state, but `if 0:` is false. "
        "Whether the last state is accepting does not matter here.",
    ),
)
TOKEN_MASK = Exercise(
    name="token_mask",
    task="Find the tokens that an automaton allows next.",
    targets=("plugins/structured/automaton.py::token_mask",),
    tests=(f"{TESTS}::test_token_mask_*", f"{TESTS}::test_every_sample_*"),
    engine="batched",
    hints=(
        "Try every token from the same state. A token need not finish the text: it only must not "
        "get stuck.",
        "Make a list of True and False, comparing each walk with None. Then overwrite the end "
        "token's entry, whichever way it came out, and turn the list into a tensor.",
    ),
)
NEXT_BEAMS = Exercise(
    name="next_beams",
    task="Make the best few texts one token longer.",
    targets=("plugins/beams/search.py::next_beams",),
    tests=("tests/plugins/beams/test_beams.py::test_next_beams_*",),
    engine="batched",
    hints=(
        "Put every child of every beam in one list, each as a Beam with its parent's tokens and "
        "log-probability added in. Sort that list once. Both results are picked from it.",
        "Tuples compare item by item, so a key of two things settles ties; negate the one that "
        "should fall. For one result, filter and then cut to the width. For the other, cut first.",
    ),
)
HUNT = Hunt(
    name="hunt_16",
    task="Find out why asking for several answers breaks the format.",
    targets=("plugins/structured/automaton.py::FollowAutomaton.state_after",),
    tests=(f"{TESTS}::test_state_after_*", f"{TESTS}::test_every_sample_*"),
    engine="batched",
    symptom=(
        '"One answer at a time, every one is a valid time. When we ask for eight at once, we get '
        'the likes of 1:21, with a digit missing. Yet the masks are the same."'
    ),
    fault=("output_ids[:count] != self.ids_read", "len(output_ids) < count"),
    hints=(
        "All the samples of a prompt share one processor, and take turns to call it. What is in "
        "ids_read when the second sample's turn comes?",
        "The saved state is of use only if this output begins with the very ids that led to it. "
        "Being as long is not enough.",
    ),
)

CHAPTER = Chapter(16, "Steering the output", (WALK, TOKEN_MASK, HUNT, NEXT_BEAMS))
