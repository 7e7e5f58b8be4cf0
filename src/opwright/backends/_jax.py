"""The environment in which JAX is imported for a run. What the user has set stays."""

import os


def prepare_environment() -> None:
    # Else JAX may look for a TPU by asking a cloud metadata server.
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    # Else the first worker takes 75% of a GPU's memory, and leaves too little for the next.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
