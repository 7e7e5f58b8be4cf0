"""`opwright_xla` with every result copied, so that a view is computed by its lowering and not made by torch."""

from opwright.backends.opwright_xla import OpwrightXla


class Inside(OpwrightXla):
    def compile(self, fn, inputs):
        def copied(*tensors):
            return tuple(out.clone() for out in fn(*tensors))

        # Dynamo caches by code object.
        copied.__code__ = copied.__code__.replace()
        fn.__globals__.pop("__name__", None)
        return super().compile(copied, inputs)
