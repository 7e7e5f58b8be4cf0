import torch._inductor.compile_fx  # noqa: F401
