"""Variables that libraries read when they load. The fork server imports this before torch."""

import os

# Otherwise asking whether CUDA is available initialises its driver, which no fork could then use.
os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
# Long cases also run on two threads, on cores that other workers are using. A thread that spun would hold those up.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
