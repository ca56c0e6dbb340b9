"""Noticing torch's forward hooks, which are Python, and which a replay would therefore skip."""

from torch import nn
from torch.nn.modules import module as torch_modules
from torch.utils.hooks import RemovableHandle


class HookFinder:
    """Looking through every layer at each step would be slow, so it looks only when it must."""

    def __init__(self) -> None:
        self.found, self.num_registered = False, -1

    def has_hooks(self, model: nn.Module) -> bool:
        # torch numbers each hook that is registered. Nothing tells us when one is removed.
        if self.found or self.num_registered != RemovableHandle.next_id:
            self.num_registered = RemovableHandle.next_id
            self.found = bool(
                torch_modules._global_forward_hooks
                or torch_modules._global_forward_pre_hooks
                or any(part._forward_hooks or part._forward_pre_hooks for part in model.modules())
            )
        return self.found
