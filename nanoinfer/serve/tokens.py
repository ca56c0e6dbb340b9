"""/tokenize and /detokenize: between text and token ids, with vLLM's fields. No model runs."""

import asyncio
from collections.abc import Callable
from functools import partial
from reprlib import repr as short

from fastapi import APIRouter, Request, Response

from nanoinfer.api.checker import has_images
from nanoinfer.api.prompts import fields_of
from nanoinfer.serve.chat import read_chat
from nanoinfer.serve.completion_request import Json, token_name
from nanoinfer.serve.engine_sizes import EngineSizes
from nanoinfer.serve.errors import MESSAGES, bad_input
from nanoinfer.serve.fields import Body, check_only, flag_in
from nanoinfer.serve.handler import RequestHandler
from nanoinfer.serve.sending import json_response
from nanoinfer.serve.translations.messages_request import chat_body
from nanoinfer.text.tokenizer import Tokenizer
from nanoinfer.validation import list_of, whole_number

# A client may count a text that is too long for the model, so max_model_len is no limit here.
MOST_CHARACTERS = MOST_TOKENS = 1_000_000
OPTIONS = ["add_special_tokens", "return_token_strs"]


def token_routes(handler: RequestHandler) -> APIRouter:
    routes, sizes = APIRouter(), EngineSizes(handler.client)

    async def answer(request: Request, work: Callable[[Body, Tokenizer], Json]) -> Response:
        async with handler.bodies.read(request) as body:
            handler.check_model(body.get("model", handler.model_name))
            tokenizer = handler.client.get_tokenizer()
            try:
                return await asyncio.to_thread(lambda: json_response(work(body, tokenizer)))
            except ValueError as error:
                raise bad_input(error, body) from None

    @routes.post("/tokenize")
    async def tokenize_route(request: Request) -> Response:
        template, longest = handler.settings.chat_template, (await sizes.get()).max_model_len
        work = partial(tokenize, chat_template=template, max_model_len=longest)
        return await answer(request, work)

    @routes.post("/detokenize")
    async def detokenize_route(request: Request) -> Response:
        return await answer(request, detokenize)

    @routes.post(f"{MESSAGES}/count_tokens")
    async def count_route(request: Request) -> Response:
        def count(body: Body, tokenizer: Tokenizer) -> Json:
            ids = token_ids(chat_body(body), tokenizer, handler.settings.chat_template)
            return {"input_tokens": len(ids)}

        return await answer(request, count)

    return routes


def tokenize(
    body: Body, tokenizer: Tokenizer, chat_template: str | None, max_model_len: int
) -> Json:
    ids, names = token_ids(body, tokenizer, chat_template), None
    if flag_in(body, "return_token_strs"):
        names = [token_name(tokenizer.token_bytes(token_id)) for token_id in ids]
    return {"count": len(ids), "max_model_len": max_model_len, "tokens": ids, "token_strs": names}


def token_ids(body: Body, tokenizer: Tokenizer, chat_template: str | None) -> list[int]:
    if ("prompt" in body) == ("messages" in body):
        raise ValueError("Give either prompt or messages, and not both.")
    text = plain_text(body) if "prompt" in body else chat_text(body, tokenizer, chat_template)
    if len(text) > MOST_CHARACTERS:
        raise ValueError(
            f"The prompt has {len(text):,} characters, and {MOST_CHARACTERS:,} is the most. "
            "Split it."
        )
    # A chat template writes the start token itself.
    return tokenizer.encode(text, flag_in(body, "add_special_tokens", default="prompt" in body))


def plain_text(body: Body) -> str:
    check_only(body, ["prompt", *OPTIONS])
    if not isinstance(body["prompt"], str):
        raise ValueError(f"prompt must be one string, not {short(body['prompt'])}.")
    return body["prompt"]


def chat_text(body: Body, tokenizer: Tokenizer, chat_template: str | None) -> str:
    """Read the body as the chat route does, so that both always arrive at the same prompt."""
    chat = {name: value for name, value in body.items() if name not in OPTIONS}
    [prompt] = read_chat(chat, tokenizer, chat_template).prompts
    if has_images(prompt):
        raise ValueError(
            "messages has an image, whose tokens only the engine can count. Leave it out, or send "
            "a chat request and read its usage."
        )
    return fields_of(prompt)["prompt"]


def detokenize(body: Body, tokenizer: Tokenizer) -> Json:
    check_only(body, ["tokens"])
    if "tokens" not in body:
        raise ValueError('Give the ids as tokens, as in {"tokens": [464, 5417]}.')
    given, last = list_of("tokens", body["tokens"], MOST_TOKENS), tokenizer.vocab_size - 1
    ids = [whole_number("An id in tokens", token_id, 0, last) for token_id in given]
    return {"prompt": tokenizer.decode(ids)}
