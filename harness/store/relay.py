"""A tracking server's UI on loopback. Only a page from here can give the browser the harness's view."""

from collections.abc import Mapping
from functools import partial
from urllib.parse import quote

from mlflow.exceptions import MlflowException
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from harness.store.front_page import FrontPage
from harness.store.location import Location

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
# Not the browser's cookies, which belong to other programs on this machine.
REQUEST_HEADERS = ("accept", "content-type", "x-mlflow-workspace")
SAFETY_HEADERS = ("content-security-policy", "x-content-type-options", "x-frame-options")
RESPONSE_HEADERS = ("cache-control", "content-disposition", "content-type", *SAFETY_HEADERS)
CHUNK_BYTES = 2**16


def relay(location: Location, page: FrontPage) -> Starlette:
    """It signs in as the harness's client does, so it answers no other site's pages."""
    route = Route("/{path:path}", partial(_answer, location, page), methods=METHODS)
    only_loopback = Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    return Starlette(routes=[route], middleware=[only_loopback])


async def _answer(location: Location, page: FrontPage, request: Request) -> Response:
    if request.headers.get("origin") not in (None, f"http://{request.headers['host']}"):
        return PlainTextResponse("Only the UI's own page may call this address.", 403)
    try:
        return await run_in_threadpool(_forward, location, page, request, await request.body())
    except MlflowException:
        return PlainTextResponse(f"The store {location} does not answer. Check it, then reload this page.", 502)


def _forward(location: Location, page: FrontPage, request: Request, body: bytes) -> Response:
    path = request.path_params["path"]
    answer = http_request(
        get_default_host_creds(location.uri),
        f"/{quote(path)}",
        request.method,
        max_retries=0,
        raise_on_status=False,
        extra_headers=_only(REQUEST_HEADERS, request.headers),
        params=request.url.query,
        data=body,
        stream=True,
    )
    if not path:
        return HTMLResponse(page.html(answer.text), answer.status_code, _only(SAFETY_HEADERS, answer.headers))
    content = answer.iter_content(CHUNK_BYTES)
    return StreamingResponse(content, answer.status_code, _only(RESPONSE_HEADERS, answer.headers))


def _only(names: tuple[str, ...], headers: Mapping[str, str]) -> dict[str, str]:
    return {name: headers[name] for name in names if name in headers}
