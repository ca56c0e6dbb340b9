"""An all-reduce in which each rank talks only to its two neighbours.

    rank 0 --> rank 1 --> rank 2
      ^                     |
      +---------------------+

Every link is busy in every step, and a rank sends less than twice its tensor, however many ranks
there are. The engine itself adds in another way: see parallel/group.py.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor


class Link(ABC):
    """One rank's place in a ring. threads.py and worker.py each define `put` and `get`."""

    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        self.sent: list[int] = []  # how many numbers each message had

    def send(self, tensor: Tensor, to: int) -> None:
        """Send a copy of a tensor to the next rank. This does not wait for it to be received."""
        self.check_neighbour("send to", to, (self.rank + 1) % self.size)
        if not isinstance(tensor, Tensor):
            raise ValueError(f"A message must be one tensor, not a {type(tensor).__name__}.")
        self.sent.append(tensor.numel())
        self.put(tensor.detach().clone())

    def receive(self, source: int) -> Tensor:
        """Wait for the oldest message from the previous rank that has not been received yet."""
        self.check_neighbour("receive from", source, (self.rank - 1) % self.size)
        return self.get()

    def all_reduce(self, x: Tensor) -> Tensor:
        """With this, a link can be the group of a RowParallelLinear."""
        return ring_all_reduce(x, self)

    def check_neighbour(self, action: str, asked: int, neighbour: int) -> None:
        if asked != neighbour:
            raise ValueError(
                f"In a ring of {self.size}, rank {self.rank} can {action} only its neighbour, "
                f"rank {neighbour}, and not rank {asked}."
            )

    @abstractmethod
    def put(self, tensor: Tensor) -> None: ...

    @abstractmethod
    def get(self) -> Tensor: ...


def ring_all_reduce(x: Tensor, link: Link) -> Tensor:
    """Return the sum of every rank's x, in the shape of x. Leave x itself as it is.

    All `link.size` ranks call this together, and this one is `link.rank`. `link.send(tensor, to)`
    sends a copy to the next rank, and does not wait. `link.receive(source)` waits for a tensor
    from the previous rank. After the last rank comes rank 0. There are 2 * (size - 1) steps, in
    each of which every rank sends one message and then receives one. A message has at most
    1 / size of the numbers in x, rounded up.
    """
    rank, size = link.rank, link.size
    following, previous = (rank + 1) % size, (rank - 1) % size
    pieces = list(x.flatten().tensor_split(size))
    for step in range(size - 1):  # reduce-scatter
        link.send(pieces[(rank - step) % size], following)
        arriving = (previous - step) % size
        pieces[arriving] = pieces[arriving] + link.receive(previous)
    for step in range(size - 1):  # all-gather
        link.send(pieces[(following - step) % size], following)
        pieces[(rank - step) % size] = link.receive(previous)
    return torch.cat(pieces).view(x.shape)
