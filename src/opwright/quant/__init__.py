"""Graph-mode int8 quantization for the CPU: `q = opwright.quant.quantize(model, batches)`."""

from opwright.quant._api import prepare, quantize
from opwright.quant._conversion import convert
from opwright.quant._errors import QuantizationError
from opwright.quant._file import load, save
from opwright.quant._ops.batch_norm import batch_norm
from opwright.quant._report import report

__all__ = ["QuantizationError", "batch_norm", "convert", "load", "prepare", "quantize", "report", "save"]
