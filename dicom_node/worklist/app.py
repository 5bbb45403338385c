"""The web application, put together."""

from pathlib import Path

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dicom_node.review import ReviewError, Reviews, Stale
from dicom_node.settings import Settings
from dicom_node.store.database import Store
from dicom_node.worklist import admin, listing, login, pages, pictures, studies
from dicom_node.worklist.access import logged_in

LARGEST_REQUEST_BYTES = 1 << 20
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def create_app(settings: Settings, store: Store, reviews: Reviews) -> FastAPI:
    """Routers that are added to it later keep their own access rules and size limits."""
    app = FastAPI(title="Retinode", version="1", openapi_url=None)
    app.state.settings, app.state.store, app.state.reviews = settings, store, reviews
    app.add_middleware(_Hardened)
    app.exception_handler(401)(_ask_to_log_in)
    app.exception_handler(ReviewError)(_refuse)

    private = APIRouter(dependencies=[Depends(logged_in)])
    private.add_api_route("/api/openapi.json", lambda: app.openapi(), include_in_schema=False)
    private.include_router(pages.router)
    for part in (listing, studies, pictures, admin):
        private.include_router(part.router, prefix="/api")
    for router in (login.router, private):
        app.include_router(router, max_body_size=LARGEST_REQUEST_BYTES)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    return app


async def _ask_to_log_in(request: Request, error: HTTPException) -> Response:
    if request.method == "GET" and not request.url.path.startswith("/api/"):
        return RedirectResponse(f"/login?next={request.url.path}", 303)
    return await http_exception_handler(request, error)


async def _refuse(_request: Request, error: ReviewError) -> Response:
    return JSONResponse({"detail": str(error)}, 409 if isinstance(error, Stale) else 422)


class _Hardened:
    """Adds the security headers, and keeps everything about a patient out of every cache."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_hardened(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                static = scope["path"].startswith("/static/")
                headers["Cache-Control"] = "no-cache" if static else "no-store"
                if scope["scheme"] == "https":
                    headers["Strict-Transport-Security"] = "max-age=31536000"
            await send(message)

        await self._app(scope, receive, send_hardened)
