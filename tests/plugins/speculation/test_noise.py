"""A drafter that shares the target's noise is right whenever their logits agree."""

import torch

from nanoinfer import SamplingParams
from nanoinfer.engine.request import Request
from nanoinfer.kernels.reference import Kernels
from nanoinfer.plugins.speculation.drafter import extend_drafts
from nanoinfer.sampling.sampler import Sampler
from tests.feedback import assert_same


def test_guesses_from_the_targets_own_logits_are_all_right():
    settings = [{"temperature": 0}, {}, {"temperature": 2, "top_k": 9}, {"top_p": 0.5}]
    requests = [
        Request(str(i), [7] * (2 + i), 9, SamplingParams(**options), seed=5 + i, index=i)
        for i, options in enumerate(settings)
    ]
    sampler, drafts = Sampler(Kernels(), None), {request: [] for request in requests}
    steps = torch.randn(4, len(requests), 50, generator=torch.Generator().manual_seed(0))
    for logits in steps:
        extend_drafts(drafts, requests, logits, sampler)
    for logits in steps:
        samples = sampler.sample(logits, list(range(len(requests))), requests)
        for request, sample in zip(requests, samples, strict=True):
            request.append(sample)
    for request, options in zip(requests, settings, strict=True):
        lesson = (
            "The drafter had the target's own logits, so its four guesses should not miss. "
            f"The request's settings were {options or 'the defaults, with temperature 1'}."
        )
        assert_same(drafts[request], request.output_ids, lesson)
