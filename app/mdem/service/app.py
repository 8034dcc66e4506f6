"""Puts the routes, the middleware and the page together as one ASGI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline

from mdem.inspector import Inspector
from mdem.service import openapi, problems
from mdem.service.middleware import RequireKey, Tracing, UploadGuard
from mdem.service.pipeline import Pipeline
from mdem.service.routes import router
from mdem.service.settings import Settings

STATIC = Path(__file__).parent / "static"


def create_app(inspector: Inspector, settings: Settings) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Pipeline]]:
        with closing(Pipeline(inspector, settings)) as pipeline:
            yield {"pipeline": pipeline}

    # Nothing leaves this server: plain FastAPI loads /docs from a CDN, and exports traces if the environment asks.
    app = FastAPIOffline(
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        redoc_url=None,
        title="MDEM",
        summary="Tells road inspectors whether pavement is damaged, how, and where in the photo.",
        description=openapi.description(settings),
        version=version("mdem"),
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
        exception_handlers=problems.HANDLERS,
        lifespan=lifespan,
    )
    app.include_router(router)
    app.mount("/static", StaticFiles(directory=STATIC))

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(STATIC / "index.html")

    # From the inside out.
    if settings.api_key:
        app.add_middleware(RequireKey, key=settings.api_key.get_secret_value())
        openapi.declare_key(app.openapi())
    app.add_middleware(Tracing)
    app.add_middleware(UploadGuard, timeout_s=settings.upload_timeout_s)
    return app
