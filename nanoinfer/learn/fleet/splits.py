"""The costs of one model that is split over several GPUs, with their communication.

    tensor      each GPU has a part of every matrix     two all-reduces in each layer
    pipeline    each GPU has some of the layers         one hand-over to the next stage
    expert      each GPU has one expert of every layer  two all-to-alls in each layer

As in costs.py, nothing was measured. A GPU never computes and communicates at the same time.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from nanoinfer.bench.roofline import Cost, least_seconds
from nanoinfer.learn.fleet.costs import ITEM_BYTES, LLAMA_3_70B, Chunks, Costs, count_rows
from nanoinfer.learn.fleet.interconnect import Interconnect
from nanoinfer.validation import real_number, whole_number

# Its MLP is one expert. Use it with experts=8 and top_k=2.
MIXTRAL_8X7B = replace(
    LLAMA_3_70B,
    vocab_size=32_000,
    n_positions=32_768,
    n_embd=4096,
    n_inner=14_336,
    n_layer=32,
    n_head=32,
)


class StepTime(NamedTuple):
    """The seconds that one step takes, from the first layer to the last."""

    computing: float
    communicating: float


@dataclass(frozen=True, kw_only=True)
class Split(Costs):
    """A pipeline of equal stages. The GPUs within one stage are tensor-parallel."""

    link: Interconnect
    stages: int = 1
    experts: int = 1  # a dense model has one, which every token uses
    top_k: int = 1

    def __post_init__(self) -> None:
        whole_number("top_k", self.top_k, 1, whole_number("experts", self.experts, 1))
        if whole_number("num_gpus", self.num_gpus, 1) % whole_number("stages", self.stages, 1):
            raise ValueError(f"{self.num_gpus} GPUs cannot form {self.stages} equal stages.")
        super().__post_init__()

    @cached_property
    def layer_weights(self) -> int:
        return self.attention_weights + self.experts * self.mlp_weights

    @property
    def vector_bytes(self) -> int:
        return ITEM_BYTES * self.model.n_embd

    def seconds_on(self, gpus: int, cost: Cost) -> float:
        return least_seconds(cost, self.limits) * self.num_gpus / gpus

    def outside_mlps(self, gpus: int, chunks: Chunks) -> float:
        """Return the seconds of attention, of its matrices, and of the head."""
        work = count_rows(chunks) * self.attention_weights + len(chunks) * self.head_weights
        products = Cost(2 * work, ITEM_BYTES * (self.attention_weights + self.head_weights))
        return self.seconds_on(gpus, products) + self.seconds_on(gpus, self.attention(chunks))

    def inside_mlps(self, gpus: int, rows: float, experts_read: float) -> float:
        operations, read = 2 * rows * self.mlp_weights, experts_read * self.mlp_weights
        return self.seconds_on(gpus, Cost(round(operations), round(ITEM_BYTES * read)))

    def step_time(self, chunks: Chunks) -> StepTime:
        """Only one stage works on a step at a time, so the step has only that stage's GPUs."""
        gpus, rows = self.num_gpus // self.stages, count_rows(chunks)
        experts_read = self.experts * (1 - (1 - self.top_k / self.experts) ** rows)  # chapter 22
        mlps = self.inside_mlps(gpus, rows * self.top_k, experts_read)
        all_reduce = self.link.all_reduce_seconds(rows * self.vector_bytes, gpus)
        hand_over = self.link.send_seconds(rows * self.vector_bytes)
        messages = 2 * self.model.n_layer * all_reduce + (self.stages - 1) * hand_over
        return StepTime(self.outside_mlps(gpus, chunks) + mlps, messages)

    def step_seconds(self, chunks: Chunks) -> float:
        return sum(self.step_time(chunks))


@dataclass(frozen=True, kw_only=True)
class ExpertSplit(Split):
    """Each GPU has one expert of every layer, a copy of all other weights, and some requests."""

    imbalance: float = 1.5  # the busiest expert's load, over the even load

    def __post_init__(self) -> None:
        real_number("imbalance", self.imbalance, 1)
        if (self.experts, self.stages) != (self.num_gpus, 1):
            raise ValueError(
                f"This simulation gives each GPU one expert, but there are {self.experts} experts "
                f"and {self.num_gpus} GPUs. Make them equal, and leave stages at 1."
            )
        super().__post_init__()

    @property
    def weight_bytes(self) -> int:
        in_experts = ITEM_BYTES * self.experts * self.mlp_weights
        return in_experts + self.num_gpus * (super().weight_bytes - in_experts)

    def step_time(self, chunks: Chunks) -> StepTime:
        """Each half of a layer waits for its busiest GPU."""
        batches = batch_of_each_gpu(chunks, self.num_gpus)
        attention = max(self.outside_mlps(1, batch) for batch in batches if batch)
        rows = count_rows(chunks)
        load = min(rows, self.imbalance * rows * self.top_k / self.experts)
        vectors = max(load, self.top_k * max(map(count_rows, batches)))  # received, or sent
        all_to_all = self.link.all_to_all_seconds(vectors * self.vector_bytes, self.num_gpus)
        return StepTime(
            attention + self.inside_mlps(1, load, 1), 2 * self.model.n_layer * all_to_all
        )


def batch_of_each_gpu(chunks: Chunks, gpus: int) -> list[Chunks]:
    """Share out the requests in round robin, the largest first.

    This is a simplification: a real request stays on the GPU that holds its keys and values.
    """
    ordered = sorted(chunks, key=lambda chunk: chunk[1], reverse=True)
    return [ordered[gpu::gpus] for gpu in range(gpus)]
