"""An engine that keeps a GPU busy, by launching steps before it has seen the last one's tokens.

    plain      CPU  |plan 1|        |read 1|plan 2|        |read 2|
               GPU         | step 1 |             | step 2 |

    overlap    CPU  |plan 1|plan 2| |read 1|plan 3| |read 2|
               GPU         | step 1 |    step 2     |  step 3  ...

To plan ahead, we pretend that the steps in flight are over, with a placeholder for each of their
tokens (flight.py). The scheduler is none the wiser. The pretence is then undone, and steps land
one at a time through the ordinary `update`. If a token turns out to end its request, whatever was
launched for that request afterwards is thrown away.

With `num_scheduler_steps`, a batch of decodes is also launched several times over, so that the
queue is looked at only once for all of them.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from nanoinfer.engine.config import EngineConfig
from nanoinfer.engine.engine import Engine
from nanoinfer.engine.flight import Flight, FlightRunner, placeholder
from nanoinfer.engine.group import Group
from nanoinfer.engine.scheduler import Plan
from nanoinfer.models.model import Model
from nanoinfer.sampling.batched_penalties import has_custom_processors


class OverlappedEngine(Engine):
    """With `async_scheduling` off and one step to a pass, it only pads its batches."""

    runner: FlightRunner

    def make_runner(self, model: Model, config: EngineConfig) -> FlightRunner:
        return FlightRunner(model, self.tokenizer, config)

    def restart(self) -> None:
        super().restart()
        self.flights: deque[Flight] = deque()

    def step(self) -> list[Group]:
        """Launch what can be launched, land the oldest step, and return the groups it finished."""
        if not self.groups:
            self.flights.clear()
            return []
        lap = self.recorder.start(self.totals["num_steps"], self.scheduler)
        self.drop_wasted_flights()
        while len(self.flights) <= int(self.config.async_scheduling) and self.launch_pass():
            pass

        flight = self.flights.popleft()
        plan = lap("launch", without_finished(flight.plan))
        samples = lap("wait", self.runner.sampler.finish(flight.choices, flight.requests))
        pairs = zip(flight.requests, samples, strict=True)
        sampled = {request: sample for request, sample in pairs if not request.finish_reason}
        return self.report(plan, lap("update", self.scheduler.update(plan, sampled)))

    def drop_wasted_flights(self) -> None:
        while self.flights and not without_finished(self.flights[0].plan).num_tokens:
            self.flights.popleft()

    def launch_pass(self) -> bool:
        """Schedule one step, and repeat it if we may. Return whether anything was launched."""
        for count in range(self.config.num_scheduler_steps):
            if self.flights and not self.may_run_ahead():
                return count > 0
            with self.pretending():
                plan = self.repeat(self.flights[-1].plan) if count else self.scheduler.schedule()
                if not plan.num_tokens:
                    return count > 0
                self.flights.append(
                    self.runner.launch(plan, self.scheduler.allocator, self.flights)
                )
        return True

    def may_run_ahead(self) -> bool:
        """Forks, custom processors and preemption need the real tokens, so for those we wait."""
        in_flight = (request for flight in self.flights for request in flight.requests)
        if any(request.forks or has_custom_processors(request) for request in in_flight):
            return False
        # In one step, a running request takes at most one block: a new one, or a copy.
        return self.scheduler.allocator.num_free_blocks >= len(self.scheduler.running)

    def repeat(self, last: Plan) -> Plan:
        """Plan one more token for each request of the last step, unless one is still in prefill."""
        plan, running = Plan(self.config.max_num_batched_tokens), set(self.scheduler.running)
        requests = [request for request in last.num_tokens if request in running]
        if all(request.token_ids[-1] < 0 for request in requests):
            for request in requests:
                self.scheduler.grow(request, plan)
                plan.add(request)
        return plan

    @contextmanager
    def pretending(self) -> Iterator[None]:
        """Show the scheduler the requests as they will be once every flight has landed."""
        running = list(self.scheduler.running)
        real = {request: (len(request.token_ids), request.num_computed) for request in running}
        for flight in self.flights:
            for request, count in without_finished(flight.plan).num_tokens.items():
                request.num_computed += count
        in_flight = (request for flight in self.flights for request in flight.requests)
        for index, request in enumerate(in_flight):
            if not request.finish_reason:
                request.token_ids.append(placeholder(index))
        self.scheduler.running = [request for request in running if request.num_tokens_left > 0]
        going_on = len(self.scheduler.running)

        ahead = bool(self.flights)
        yield  # after an exception nothing is undone, since the engine is then restarted
        if ahead:  # nobody was preempted, and those admitted are at the end
            self.scheduler.running = running + self.scheduler.running[going_on:]
            for request, (length, num_computed) in real.items():
                del request.token_ids[length:]
                request.num_computed = num_computed


def without_finished(plan: Plan) -> Plan:
    """A request may have met a stop, or been aborted, since its step was launched."""
    return replace(
        plan, num_tokens={r: n for r, n in plan.num_tokens.items() if not r.finish_reason}
    )
