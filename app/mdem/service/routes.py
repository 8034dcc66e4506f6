"""The routes. Their docstrings are the text of /docs."""

from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Query, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from mdem.answers import Classification, Detection, Heatmap, ModelInfo
from mdem.errors import ImageError, ModelError
from mdem.service import metrics
from mdem.service.openapi import BINARY, image_route, problems
from mdem.service.pipeline import Pipeline
from mdem.service.schemas import BatchAnswer, BatchError, ClassifyOptions, Health, HeatmapOptions, Options, Problem

router = APIRouter()
OPEN_TO_ALL: dict[str, Any] = {"security": []}


def _pipeline(request: Request) -> Pipeline:
    return request.state.pipeline


@router.post("/detect", **image_route())
async def detect(request: Request, options: Annotated[Options, Query()]) -> Detection:
    """Say whether the pavement is damaged."""
    pipeline = _pipeline(request)
    return await pipeline.one(request, lambda image: pipeline.inspect(image, options).detect(options.threshold))


@router.post("/classify", **image_route())
async def classify(request: Request, options: Annotated[ClassifyOptions, Query()]) -> Classification:
    """Say whether the pavement is damaged, and how. It never disagrees with `/detect`."""
    pipeline = _pipeline(request)
    return await pipeline.one(request, lambda image: _classify(pipeline, image, options))


@router.post(
    "/heatmap",
    response_model=Heatmap,
    **image_route(answers={"image/jpeg": {"schema": BINARY}, "image/png": {"schema": BINARY}}),
)
async def heatmap(request: Request, options: Annotated[HeatmapOptions, Query()]) -> Heatmap | Response:
    """Show where the damage is: Grad-CAM over the upright photo, or as a grid of numbers with `format=json`."""
    pipeline = _pipeline(request)
    pipeline.inspector.info().output(options.label)  # An unknown label is refused before the upload.

    def job(image: bytes) -> Heatmap | Response:
        inspection = pipeline.inspect(image, options)
        if options.format == "json":
            return inspection.heatmap(options.label)
        picture = pipeline.draw(image, inspection.grid(options.label), options.format)
        return Response(picture, media_type=f"image/{options.format}")

    return await pipeline.one(request, job)


@router.post("/batch", **image_route(many=True))
async def batch(request: Request, options: Annotated[ClassifyOptions, Query()]) -> list[BatchAnswer | BatchError]:
    """Classify many photos. The list is in their order, and a bad file fails only itself."""
    pipeline = _pipeline(request)
    results = await pipeline.many(request, lambda image: _classify(pipeline, image, options))
    return [
        BatchError(filename=filename, error=Problem(code=result.code, detail=result.detail))
        if isinstance(result, ImageError)
        else BatchAnswer.model_construct(filename=filename, **dict(result))
        for filename, result in results
    ]


@router.post("/preview", include_in_schema=False)
async def preview(request: Request) -> Response:
    """The upright photo as a JPEG, for the page: most browsers cannot show HEIC or TIFF."""
    pipeline = _pipeline(request)
    picture = await pipeline.one(request, lambda image: pipeline.draw(image, np.zeros((1, 1)), "jpeg"))
    return Response(picture, media_type="image/jpeg")


@router.get("/model", tags=["operate"], responses=problems(401))
async def model(request: Request) -> ModelInfo:
    """Describe the model: its damage types, its thresholds and the device really in use."""
    return _pipeline(request).inspector.info()


@router.get("/healthz", tags=["operate"], summary="Alive", responses=problems(503), openapi_extra=OPEN_TO_ALL)
@router.get("/readyz", tags=["operate"], summary="Ready", responses=problems(503), openapi_extra=OPEN_TO_ALL)
async def health(request: Request) -> Health:
    """Check that the model is warmed up and its device works. A server that is only busy passes."""
    if not _pipeline(request).inspector.healthy:
        raise ModelError("unhealthy", "Inference has stopped working. See the log, and restart the server.")
    return Health()


@router.get(
    "/metrics",
    tags=["operate"],
    summary="Metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {}}}, **problems(401)},
)
def prometheus() -> Response:
    """Report requests, time per stage, queue depth, batch sizes and verdicts for Prometheus, summed over workers."""
    return Response(metrics.exposition(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _classify(pipeline: Pipeline, image: bytes, options: ClassifyOptions) -> Classification:
    return pipeline.inspect(image, options).classify(options.threshold, heatmap=options.heatmap)
