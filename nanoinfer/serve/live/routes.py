"""The routes of the live page.

GET /, /page.js, ...    its files, which need no key and hold no data
GET /chapters/NAME      the chapter that explains a scene, in a clone of the project
GET /live/setup         what this server can do: chat, controls, chapters
GET /live               the picture of each engine, which the page polls     (picture.py)
POST /live/controls     pause, step, and limit the blocks                    (controls.py)
"""

from collections.abc import Awaitable, Callable
from functools import partial
from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter, Depends, Request, Response

from nanoinfer.api.async_llm import AsyncLLM
from nanoinfer.serve.body import BodyReader
from nanoinfer.serve.engine_client import EngineClient, Settings
from nanoinfer.serve.errors import ApiError, bad_input
from nanoinfer.serve.live.controls import Controls
from nanoinfer.serve.live.picture import picture
from nanoinfer.serve.sending import json_response
from nanoinfer.text.chat import find_template

MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
# Even if text did get into the page as markup, the browser would run and fetch none of it. And no
# other site may show the page in a frame, where a visitor could be tricked into clicking Pause.
HEADERS = {"content-security-policy": "default-src 'self'; img-src data:; frame-ancestors 'none'"}
TUTORIALS = Path(__file__).parents[3] / "tutorials"  # a wheel does not have this folder
CHAPTERS = ["06_continuous_batching.md", "07_scheduling.md", "08_sharing_blocks.md"]


def live_routes(
    client: EngineClient, settings: Settings, check_key: Callable[[Request], Awaitable[None]]
) -> APIRouter:
    routes = APIRouter()
    routes.include_router(file_routes())
    routes.include_router(engine_routes(client, settings), dependencies=[Depends(check_key)])
    return routes


def file_routes() -> APIRouter:
    """Each file gets a route of its own, so no path that a client names is ever opened."""
    routes = APIRouter()

    def add(path: str, read: Callable[[], bytes], media_type: str) -> None:
        routes.get(path)(lambda: Response(read(), headers=HEADERS, media_type=media_type))

    for file in (files("nanoinfer.serve") / "page").iterdir():
        if media_type := MEDIA_TYPES.get(Path(file.name).suffix):
            add("/" + file.name.removesuffix("index.html"), file.read_bytes, media_type)
    for name in chapters_present():
        add(f"/chapters/{name}", (TUTORIALS / name).read_bytes, "text/plain")
    return routes


def engine_routes(client: EngineClient, settings: Settings) -> APIRouter:
    routes, bodies = APIRouter(), BodyReader(most_bytes=1024)
    controls, why_no_controls = None, ""
    if not isinstance(client, AsyncLLM):
        why_no_controls = "Pause, step and the limit on blocks need a server without --replicas."
    elif not settings.live_controls:
        why_no_controls = "Pause, step and the limit on blocks need the flag --live-controls."
    else:
        controls = Controls(client)

    @routes.get("/live/setup")
    async def setup() -> Response:
        model = {"model": settings.served_model_name, "can_chat": can_chat(client, settings)}
        page = {"why_no_controls": why_no_controls, "chapters": chapters_present()}
        return json_response(model | page)

    @routes.get("/live")
    async def live(mine: str = "", seen: str = "") -> Response:
        engines = await client.on_each_engine(partial(picture, mine.split(","), seen.split(",")))
        return json_response({"engines": engines, "paused": bool(controls and controls.paused)})

    @routes.post("/live/controls")
    async def control(request: Request) -> Response:
        refuse_other_sites(request)
        if controls is None:
            raise ApiError(403, "controls_off", why_no_controls)
        async with bodies.read(request) as body:
            try:
                return json_response({"in_control": await controls.carry_out(body)})
            except ValueError as error:
                raise bad_input(error, body) from None

    return routes


def chapters_present() -> list[str]:
    return [name for name in CHAPTERS if (TUTORIALS / name).is_file()]


def can_chat(client: EngineClient, settings: Settings) -> bool:
    try:
        return bool(settings.chat_template or find_template(client.get_tokenizer().folder))
    except ValueError:
        return False


def refuse_other_sites(request: Request) -> None:
    """Refuse a request from another site's page, even one that may ask for completions."""
    headers = request.headers
    if "sec-fetch-site" in headers:
        is_ours = headers["sec-fetch-site"] == "same-origin"
    else:  # browsers send that header only over HTTPS and to localhost; a script sends neither
        is_ours = "origin" not in headers or headers["origin"].endswith(f"://{headers.get('host')}")
    if not is_ours:
        message = "Another site may not use the controls. Open this server's own page at /."
        raise ApiError(403, "cross_site", message)
