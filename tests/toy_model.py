"""A hand-built model with known answers, so that tests need neither training nor real photos.

It sees red as `pothole` and blue as `crack`. `road()` makes images for it.
"""

import numpy as np
import onnx
import onnx.parser
from PIL import Image, ImageDraw

from mdem.metadata import Metadata

SIZE = 64
COLOURS = {"pothole": (220, 30, 30), "crack": (30, 30, 220)}
GRAPH = f"""
<ir_version: 10, opset_import: ["": 20]>
toy (uint8[batch, {SIZE}, {SIZE}, 3] pixels) => (float[batch, 3] probabilities, float[batch, 3, 8, 8] heatmaps)
<float[2, 3, 1, 1] weight = {{0.05, -0.05, 0, 0, -0.05, 0.05}}, float[2] bias = {{-4, -4}},
 int64[1] channels = {{1}}, int64[2] cells = {{2, 3}}>
{{
    floats = Cast<to = 1>(pixels)
    planes = Transpose<perm = [0, 3, 1, 2]>(floats)
    pooled = AveragePool<kernel_shape = [8, 8], strides = [8, 8]>(planes)
    logits = Conv(pooled, weight, bias)
    types = Sigmoid(logits)
    damage = ReduceMax(types, channels)
    heatmaps = Concat<axis = 1>(damage, types)
    probabilities = ReduceMax<keepdims = 0>(heatmaps, cells)
}}
"""


def write_model(path, **changes):
    """Write the toy model to `path`, with any changes to its metadata."""
    fields = {
        "name": "toy",
        "task": "boxes",
        "types": tuple(COLOURS),
        "size": SIZE,
        "threshold": 0.5,
        "type_thresholds": dict.fromkeys(COLOURS, 0.5),
    }
    model = onnx.parser.parse_model(GRAPH)
    onnx.helper.set_model_props(model, Metadata(**fields | changes).entries())
    onnx.save(model, path)
    return path


def road(size=(640, 480), seed=0, **damage):
    """Grey, grainy asphalt. `road(pothole=(0.5, 0.5, 0.75, 0.75))` paints that type there, in fractions."""
    grain = np.random.default_rng(seed).integers(90, 150, (48, 64), dtype=np.uint8)
    image = Image.fromarray(grain).resize(size, Image.Resampling.NEAREST).convert("RGB")
    for name, box in damage.items():
        ImageDraw.Draw(image).rectangle([edge * side for edge, side in zip(box, size * 2, strict=True)], COLOURS[name])
    return image
