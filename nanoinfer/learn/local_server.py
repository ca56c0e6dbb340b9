"""The real server, run in a notebook's own event loop so that it can use the learner's code."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn

from nanoinfer.api.async_llm import AsyncLLM
from nanoinfer.serve.app import make_app
from nanoinfer.serve.engine_client import Settings
from nanoinfer.serve.run import reserve


class ServerWithoutSignals(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the notebook's kernel keeps its own handler for Ctrl-C


@asynccontextmanager
async def local_server(llm: AsyncLLM) -> AsyncIterator[int]:
    """Serve `llm` on 127.0.0.1 until the block ends. Yield the port, which is any that is free."""
    app = make_app(llm, Settings(model="local", served_model_name="local"))
    config = uvicorn.Config(app, lifespan="off", log_config=None, timeout_graceful_shutdown=1)
    server = ServerWithoutSignals(config)
    with reserve("127.0.0.1", 0) as listener:  # a client that comes early waits for the server
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            await serving
