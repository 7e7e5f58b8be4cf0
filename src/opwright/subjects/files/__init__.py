"""An `.onnx` or a `.pt2` file as a candidate: a module that is called as the reference is."""

__all__: list[str] = []
