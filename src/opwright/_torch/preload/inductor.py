from contextlib import suppress

import torch._inductor.compile_fx  # noqa: F401
from torch._inductor.cpu_vec_isa import valid_vec_isa_list

# Finding the vector instructions takes several processes that each import torch. Every fresh worker would repeat that.
with suppress(Exception):
    valid_vec_isa_list()
