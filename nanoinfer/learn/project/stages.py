"""The project's stages. Each has a page in tutorials/project/, and its checks in tests/project/."""

from dataclasses import dataclass

from nanoinfer.learn.catalog import suggestion
from nanoinfer.learn.exercise import Exercise

NUM_MAIN_STAGES = 10  # these build on each other. The further ones come in any order.


@dataclass(frozen=True, kw_only=True)
class Stage(Exercise):
    """An exercise whose answer is a whole package, and replaces nothing in nanoinfer."""

    number: int
    chapter: int  # to be read first
    begun_by: str  # a name that the package exports, "Name(argument)", or one of its files
    ours: tuple[str, ...]  # the files of our own answer, from the top of the repository
    targets: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()
    seconds: float = 40

    def __post_init__(self) -> None:
        object.__setattr__(self, "tests", (f"tests/project/test_{self.number:02}_{self.name}.py",))

    @property
    def page(self) -> str:
        return f"tutorials/project/{self.number:02}_{self.name}.md"


def in_scratch(*names: str) -> tuple[str, ...]:
    return tuple(f"nanoinfer/scratch/{name}.py" for name in names)


def in_answers(*files: str) -> tuple[str, ...]:
    return tuple(f"tutorials/project/answers/{file}" for file in files)


STAGES = (
    Stage(
        number=1,
        name="weights",
        task="Read a checkpoint into tensors.",
        chapter=1,
        begun_by="load_checkpoint",
        ours=in_scratch("weights"),
        hints=(
            "Print the header before you read any tensor. Its offsets count from the first byte "
            "after the header, and one of its entries, __metadata__, is no tensor.",
            "A tensor's bytes start at 8 + header_length + start. torch.frombuffer makes a flat "
            "tensor of them, and .view(shape) gives it its shape. Choose the matrices to transpose "
            "by their names: one of them is square, so its shape does not tell.",
        ),
    ),
    Stage(
        number=2,
        name="tokenizer",
        task="Turn text into token ids and back, with byte-level BPE.",
        chapter=1,
        begun_by="Tokenizer",
        ours=in_scratch("tokenizer"),
        hints=(
            "Turn every spelling in both files into bytes as you read them. After that, encoding "
            "one word needs only a list of bytes objects and a dict from a pair to its rank.",
            "For one word, repeat: among the neighbouring pairs that have a rank, take the lowest "
            "rank (the leftmost, if it occurs twice), and join those two. For stream, give each "
            "token's bytes to one incremental UTF-8 decoder, and flush it at the end.",
        ),
    ),
    Stage(
        number=3,
        name="model",
        task="Write GPT-2, from its constructors to its logits.",
        chapter=1,
        begun_by="GPT2",
        ours=in_scratch("model"),
        hints=(
            "The check compares the q, k and v that each layer gives to attend. If layer 0's are "
            "right and layer 1's are wrong, the fault lies between the two calls.",
            "Every norm and every matrix but the embeddings has a bias. The result of c_attn is "
            "all of q, then all of k, then all of v, and each of those is head after head. What "
            "attention and the MLP add to is x itself, and not its norm.",
        ),
    ),
    Stage(
        number=4,
        name="sampling",
        task="Choose a token, with a temperature, top-k, top-p and a seed.",
        chapter=2,
        begun_by="sample",
        ours=in_scratch("top_k"),
        hints=(
            "Sort once, with topk, and keep the token ids beside the scores. Each later step "
            "then only shortens the list.",
            "Subtract the best score before you divide. For top-p, cumsum minus a token's own "
            "probability is the share of the likelier tokens: keep it if that is below top_p. "
            "Pass generator= to whatever draws the random number.",
        ),
    ),
    Stage(
        number=5,
        name="generate",
        task="Generate with a growing KV cache, and add a command line.",
        chapter=3,
        begun_by="generate",
        ours=in_scratch("prefill", "decode", "__main__"),
        hints=(
            "The model does not change. The cache is an attend function that remembers: it appends "
            "k and v to what it has for that layer, and attends to all of it.",
            "A decoded token's position is the number of tokens before it. Make the cache and the "
            "generator once for each call of generate. After the last token, return before you "
            "run the model again.",
        ),
    ),
    Stage(
        number=6,
        name="blocks",
        task="Hand out the cache's memory in blocks.",
        chapter=4,
        begun_by="BlockAllocator",
        ours=in_scratch("block_allocator"),
        hints=(
            "All that the allocator has to remember is a list of the free blocks.",
            "In grow, first work out how many blocks are missing, rounding up. Compare that with "
            "the free ones before you take any. Change the caller's list in place.",
        ),
    ),
    Stage(
        number=7,
        name="paged_attention",
        task="Attend through block tables, for several requests in one pass.",
        chapter=5,
        begun_by="paged_attend",
        ours=in_scratch("paged_attention"),
        hints=(
            "For each chunk, work out the slot of every position from 0 to start + count - 1. The "
            "last `count` of those slots are written, and all of them are read.",
            "q.split(counts) gives each chunk's queries. Read exactly the slots of the text, and "
            "not whole blocks: the rest of a block may hold NaN, and 0 times NaN is NaN.",
        ),
    ),
    Stage(
        number=8,
        name="batching",
        task="Serve many requests at once, with add, step and abort.",
        chapter=6,
        begun_by="Engine",
        ours=in_scratch("engine", "scheduler"),
        hints=(
            "Give each request a list of all its tokens, and a count of those that are in the "
            "cache. Its chunk is whatever lies between the two, in prefill and in decode alike.",
            "A step: admit while there is room; grow each table; lay the chunks end to end; run "
            "forward once; take the last row of each chunk; sample with that request's own "
            "generator; then remove the finished requests and free their blocks.",
        ),
    ),
    Stage(
        number=9,
        name="scheduling",
        task="Add a token budget, chunked prefill and preemption.",
        chapter=7,
        begun_by="Engine(max_num_batched_tokens)",
        ours=in_scratch("scheduler"),
        hints=(
            "A request's chunk is the smaller of its uncomputed tokens and the budget that is "
            "left. Sample for it only when the chunk reaches its last known token.",
            "When a table cannot grow, preempt the youngest running request, which may be this "
            "very one: free its blocks, set its computed count to 0, and put it at the front of "
            "the queue. It keeps its tokens and its generator.",
        ),
    ),
    Stage(
        number=10,
        name="prefix_cache",
        task="Share the blocks of texts that start alike.",
        chapter=8,
        begun_by="Engine(enable_prefix_caching)",
        ours=in_scratch("prefix_cache"),
        hints=(
            "Hash a block only after a pass has filled it, and include the hash of the block "
            "before it. Match on all of a request's tokens but the last.",
            "Count the tables that hold each block. At a count of 0, a hashed block joins an "
            "OrderedDict of cached blocks. A match takes it out again. An eviction takes out the "
            "oldest, and must also delete its hash.",
        ),
    ),
    Stage(
        number=11,
        name="kernel",
        task="Write decode attention in C, and plug it into your engine.",
        chapter=9,
        begun_by="kernel_attend",
        ours=in_answers("kernel.py", "kernel.c"),
        hints=(
            "Start with a C function that only copies q to the result, and call it from Python. "
            "Once that works, write the attention for one head of one request, and loop over it.",
            "Number d of head h in a slot is at (slot * heads + h) * head_dim + d. A request has "
            "start + 1 keys. Set argtypes, make q contiguous, and keep every tensor in a variable "
            "until the call has returned. torch.tensor makes int64 of Python's ints.",
        ),
    ),
    Stage(
        number=12,
        name="llama",
        task="Write Llama, and chat with SmolLM2.",
        chapter=13,
        begun_by="Llama",
        ours=in_answers("llama.py", "chat.py"),
        hints=(
            "Layer 0's v needs only the embedding, the norm and one matrix. Its q and k need RoPE "
            "as well. Get those three right in that order, and then the MLP.",
            "RoPE pairs number j of a head with number j + head_dim / 2, and leaves v alone. "
            "repeat_interleave gives neighbouring query heads the same key, and repeat does not. "
            "Give Llama the attributes that your generate and Engine read from GPT2.",
        ),
    ),
    Stage(
        number=13,
        name="speculation",
        task="Verify n-gram drafts, to get several tokens from one pass.",
        chapter=15,
        begun_by="Engine(num_speculative_tokens)",
        ours=in_answers("speculation.py"),
        hints=(
            "Keep a draft out of the request's list of tokens. It only makes this pass's chunk "
            "longer, and gives you more rows of logits to sample from.",
            "For each row in turn: sample, append, and see if the request has finished. Go on to "
            "the next row only if the token equals the draft's. Only then does that draft token "
            "count as computed, and only computed tokens may be hashed.",
        ),
    ),
    Stage(
        number=14,
        name="server",
        task="Serve OpenAI's completions API, with streaming.",
        chapter=18,
        begun_by="server.py",
        ours=in_answers("server.py"),
        hints=(
            "Let one thread own the engine. A handler puts its request in that thread's queue, and "
            "then reads its tokens from a queue of its own. Try it with curl -N first.",
            "Wait until engine.add has accepted the request before you send a status. Ask for the "
            "abort in a `finally`. While a response is not streamed, nothing is written that could "
            "fail, so look at the socket between tokens to see whether it has closed.",
        ),
    ),
)


def find_stage(what: str) -> Stage:
    """Return the stage with that number or name, in any letter case."""
    name = what.strip().lower().replace("-", "_").replace(" ", "_")
    for stage in STAGES:
        if name in (stage.name, str(stage.number), f"{stage.number:02}"):
            return stage
    names = [stage.name for stage in STAGES]
    raise ValueError(f"There is no stage {what!r}. {suggestion(name, names)}")
