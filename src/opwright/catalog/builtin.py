"""The built-in catalog: the public operators, then Core ATen."""

from opwright.catalog import aten, declared_under
from opwright.catalog.public import PUBLIC

OPS = [*PUBLIC.values(), *declared_under(aten)]
