import logging
from contextlib import suppress

from opwright._torch.onnx import reusing_onnx_registry

# This imports the exporter and parses its translations, which would take each fresh worker several seconds.
# What it logs about packages that are not installed would reach the user's terminal from here.
logging.disable(logging.WARNING)
with suppress(Exception), reusing_onnx_registry():
    from torch.onnx import _constants
    from torch.onnx._internal.exporter import _compat, _registration  # noqa: F401

    _registration.ONNXRegistry.from_torchlib(opset_version=_constants.ONNX_DEFAULT_OPSET)
logging.disable(logging.NOTSET)
