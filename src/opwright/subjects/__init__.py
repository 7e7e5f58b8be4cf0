"""Users' own functions and modules, each with its reference and examples, as sources of cases."""

__all__: list[str] = []
