"""Settings for loading the libraries. The fork server imports this before torch."""

import gc
import os

# Imports leave little garbage, and looking for it takes a fifth of their time. Each worker turns this on again.
gc.disable()

# Otherwise asking whether CUDA is available initialises its driver, which no fork could then use.
os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
# Kernels are simulated in a way that checks their memory. Triton reads this as it defines its own library of them.
os.environ.pop("TRITON_INTERPRET", None)
# Long cases also run on two threads, on cores that other workers are using. A thread that spun would hold those up.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
