"""The HTTP application: the static page, and one endpoint for each method of `Actions`.

A request is a multipart form with the uploads and the JSON field `options`. The response is a multipart form with the
output files and the JSON field `metadata`, or an error message as plain text. No URL serves an upload or a result.
"""

import asyncio
import json
import mimetypes
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from urllib3 import encode_multipart_formdata

from dpobs.errors import DpobsError
from dpobs.viewer.actions import Actions, Reply, Upload
from dpobs.viewer.schemas import DecodeOptions, RenderOptions, RestoreOptions, SampleOptions

_MAX_REQUEST_BYTES = 2 * 10**9
_MAX_OPTIONS_BYTES = 2**24  # brush strokes are the only large option
_CLIENT_CLOSED_REQUEST = 499

type _Paths = Mapping[str, str]
type _Endpoint = Callable[[Request], Awaitable[Response]]


def create_app(actions: Actions) -> Starlette:
    """Create the application that serves the page and calls `actions`."""
    lock = asyncio.Lock()  # running one action at a time bounds the memory use

    def preview(paths: _Paths, options: DecodeOptions) -> Reply:
        return actions.preview(paths.get("left"), paths.get("right"), paths.get("image"), options.model_dump())

    def restore(paths: _Paths, options: RestoreOptions) -> Reply:
        left, right, image = map(paths.get, ("left", "right", "image"))
        decode_options = options.decoding.model_dump()
        return actions.restore(left, right, image, options.model, decode_options, options.strength, options.strokes)

    def render_preset(paths: _Paths, options: SampleOptions) -> Reply:
        return actions.render_preset(options.name)

    def obstruct_photo(paths: _Paths, options: RenderOptions) -> Reply:
        return actions.obstruct_photo(paths.get("photo"), options)

    endpoints = {
        "preview": _create_endpoint(actions, lock, DecodeOptions, preview),
        "restore": _create_endpoint(actions, lock, RestoreOptions, restore),
        "sample": _create_endpoint(actions, lock, SampleOptions, render_preset),
        "render": _create_endpoint(actions, lock, RenderOptions, obstruct_photo),
    }
    choices = actions.list_choices()
    mimetypes.add_type("text/javascript", ".js")  # Windows may map it to text/plain, which browsers reject for modules
    return Starlette(
        routes=[
            Route("/api/choices", lambda request: JSONResponse(choices)),
            *(Route(f"/api/{name}", endpoint, methods=["POST"]) for name, endpoint in endpoints.items()),
            Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
        ],
        # Checking the Host header keeps other sites from reaching the page by DNS rebinding.
        middleware=[Middleware(TrustedHostMiddleware, ["127.0.0.1", "localhost"])],
        exception_handlers={
            DpobsError: lambda request, error: PlainTextResponse(str(error), 400),
            ClientDisconnect: lambda request, error: Response(status_code=_CLIENT_CLOSED_REQUEST),
        },
        max_body_size=_MAX_REQUEST_BYTES,
    )


def _create_endpoint[T: BaseModel](
    actions: Actions, lock: asyncio.Lock, schema: type[T], handler: Callable[[_Paths, T], Reply]
) -> _Endpoint:
    """Create an endpoint that calls `handler(upload_paths, options)` in a worker thread while it holds `lock`."""

    def run_handler(uploads: Mapping[str, Upload], options: T) -> Response:
        with actions.store_uploads(uploads) as paths:
            reply = handler(paths, options)
        body, media_type = encode_multipart_formdata({"metadata": json.dumps(reply.metadata), **reply.files})
        return Response(body, media_type=media_type)

    async def handle_request(request: Request) -> Response:
        own_origin = f"http://{request.headers['host']}"
        if request.headers.get("origin", own_origin) != own_origin:  # browsers let any site submit a form to any URL
            return PlainTextResponse(f"the Origin header must be {own_origin}", 403)
        async with request.form(max_part_size=_MAX_OPTIONS_BYTES) as form:
            options = _parse_options(schema, str(form.get("options")))
            uploads = {
                field: Upload(value.filename or "", value.file)
                for field, value in form.items()
                if isinstance(value, UploadFile)
            }
            async with lock:
                if await request.is_disconnected():  # the page aborts a request when a later one supersedes it
                    raise ClientDisconnect
                return await run_in_threadpool(run_handler, uploads, options)

    return handle_request


def _parse_options[T: BaseModel](schema: type[T], document: str) -> T:
    try:
        return schema.model_validate_json(document)
    except ValidationError as error:
        detail = error.errors()[0]
        key = ".".join(map(str, detail["loc"])) or "options"
        raise DpobsError(f"{key}={detail['input']!r:.80} is invalid: {detail['msg']}") from None
