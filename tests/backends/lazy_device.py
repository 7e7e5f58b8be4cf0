"""Like a vendor's plugin: importing it brings up PyTorch's own `lazy` device, which has a CPU fallback."""

import torch._lazy.ts_backend

torch._lazy.ts_backend.init()
