"""The request handler: it reads and checks an HTTP request, and submits it to the engine."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from fastapi import Request

from nanoinfer.api.checker import has_images
from nanoinfer.sampling.config import num_samples
from nanoinfer.serve.body import BodyReader
from nanoinfer.serve.completion_request import CompletionRequest
from nanoinfer.serve.engine_client import EngineClient, Settings
from nanoinfer.serve.errors import ApiError, bad_input
from nanoinfer.serve.fields import Body, streaming
from nanoinfer.serve.metrics import Metrics
from nanoinfer.serve.response import CompletionResponse
from nanoinfer.serve.sending import HttpResponse
from nanoinfer.serve.translations.translated import EventWriter
from nanoinfer.text.tokenizer import Tokenizer

MOST_WITH_IMAGES = 32  # requests in the engine. An image's tiles take 13 MB until its answer ends.


class RequestHandler:
    def __init__(self, client: EngineClient, settings: Settings, metrics: Metrics) -> None:
        self.client, self.settings, self.metrics = client, settings, metrics
        self.arriving = 0  # samples that count against the queue, but are not in the engine yet
        self.bodies = BodyReader(settings.max_body_bytes)
        self.with_images = asyncio.Semaphore(MOST_WITH_IMAGES)

    async def handle(
        self,
        request: Request,
        read: Callable[[Body, Tokenizer], CompletionRequest],
        writer_for: Callable[[Body], EventWriter] | None = None,
    ) -> HttpResponse:
        """Check every prompt before a byte is sent, while the status can still be an error."""
        async with self.bodies.read(request) as body:
            name = self.check_model(body.get("model", self.model_name))
            try:
                options = streaming(body)
                completion = await asyncio.to_thread(read, body, self.client.get_tokenizer())
                response = CompletionResponse(completion, name, self.metrics)
                with self.places(len(completion.prompts) * num_samples(completion.params)):
                    await self.start(response, body.get("priority", 0), name)
            except ValueError as error:
                raise bad_input(error, body) from None
        return HttpResponse(response, options, writer_for(body) if writer_for else None)

    @property
    def model_name(self) -> str:
        return self.settings.served_model_name

    def check_model(self, name: object) -> str:
        """Return the name, if it is that of the model or of one of its adapters."""
        names = [self.model_name, *self.settings.adapters]
        if name not in names:
            message = f"This server has only the model {self.model_name!r}. Ask for that."
            if self.settings.adapters:
                message = f"This server has only the models {names}. Ask for one of those."
            raise ApiError(404, "model_not_found", message, "model")
        return str(name)

    def adapter_option(self, model: str) -> dict[str, Any]:
        """Return what `add_request` needs for that name. A cluster's takes no adapter."""
        adapters = self.settings.adapters
        return {"lora_request": adapters[model]} if model in adapters else {}

    @contextmanager
    def places(self, count: int) -> Iterator[None]:
        """Reserve room in the queue, or refuse at once. An unbounded queue delays all requests."""
        most = self.settings.max_queue
        if count > most:
            raise ValueError(f"That makes {count:,} answers, and {most:,} is the most. Split it.")
        if self.client.num_unfinished + self.arriving + count > most:
            raise ApiError(429, "queue_full", f"The queue of {most:,} is full. Try again soon.")
        self.arriving += count
        try:
            yield
        finally:
            self.arriving -= count

    async def start(self, response: CompletionResponse, priority: int, model: str) -> None:
        completion, adapter = response.request, self.adapter_option(model)
        try:
            if any(map(has_images, completion.prompts)):
                await self.with_images.acquire()
                response.cleanup.callback(self.with_images.release)
            for number, prompt in enumerate(completion.prompts):
                request_id = f"{response.id}-{number}"
                stream = await self.client.add_request(
                    prompt, completion.params, request_id, priority, **adapter
                )
                response.streams.append(stream)
        except BaseException:  # a later prompt is bad, or we were cancelled
            response.close()
            raise
        completion.prompts.clear()  # the engine has what it needs, and an image's file may be large
