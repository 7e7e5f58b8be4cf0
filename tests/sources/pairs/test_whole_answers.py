"""All of an answer is compared, in every mode and with its gradient if one is owed."""

from sources.pairs.tasks import Task, surprises


def test_structure_keys_and_what_objects_hold(tmp_path):
    tasks = {
        "other_containers": Task(
            "right",
            r"^$",
            """
            Pair = collections.namedtuple("Pair", "low high")
            @dataclasses.dataclass
            class Cache:
                k: torch.Tensor
            def Model(x): return collections.OrderedDict(b=Pair(x.sin(), None), a=Cache(x.cos()), name="x")
            def ModelNew(x): return {"name": "x", "a": types.SimpleNamespace(k=x.cos()), "b": [x.sin(), None]}
            """,
        ),
        "holds_a_function": Task(
            "right",
            r"result\[1\] cannot be compared",
            """
            def Model(x): return x.sin(), lambda: 1
            def ModelNew(x): return x.sin(), lambda: 2
            """,
        ),
        "none_moved": Task(
            "wrong",
            "another structure",
            """
            def Model(x): return x.sin(), None
            def ModelNew(x): return None, x.sin()
            """,
        ),
        "other_word": Task(
            "wrong",
            "another structure",
            """
            def Model(x): return x.sin(), "mean"
            def ModelNew(x): return x.sin(), "sum"
            """,
        ),
        "wrong_array": Task(
            "wrong",
            "wrong values in output 1",
            """
            def Model(x): return x.sin(), x.cos().numpy()
            def ModelNew(x): return x.sin(), x.tan().numpy()
            """,
        ),
        "wrong_in_slots": Task(
            "wrong",
            "wrong values in output 1",
            """
            class Box:
                __slots__ = ("inside",)
                def __init__(self, inside): self.inside = inside
            def Model(x): return x.sin(), Box([x.cos()])
            def ModelNew(x): return x.sin(), Box([x.tan()])
            """,
        ),
    }
    assert surprises(tmp_path, tasks) == ""


def test_float8_is_judged(tmp_path):
    tasks = {
        "round_trip": Task(
            "right",
            "",
            """
            def Model(x, scale): return (x.float() * scale).to(torch.float8_e5m2)
            def ModelNew(x, scale): return (scale * x.double()).to(torch.float8_e5m2)
            """,
            "torch.randn(6, 20).to(torch.float8_e4m3fn), torch.rand(20)",
        ),
        "wrong_input": Task(
            "wrong",
            "wrong values",
            """
            def Model(x): return x.float() * 2
            def ModelNew(x): return x.float().abs() * 2
            """,
            "torch.rand(6, 20).to(torch.float8_e5m2)",
        ),
        "slightly_wrong_output": Task(
            "wrong",
            "another function",
            """
            def Model(x): return (x * 2).to(torch.float8_e4m3fn)
            def ModelNew(x): return (x * 2.05).to(torch.float8_e4m3fn)
            """,
        ),
    }
    assert surprises(tmp_path, tasks) == ""


def test_modes_layouts_and_gradients_bind(tmp_path):
    tasks = {
        "ignores_eval": Task(
            "wrong",
            "wrong values",
            """
            class Model(nn.Module):
                def forward(self, x): return F.dropout(x.tanh(), 0.2, self.training)
            class ModelNew(nn.Module):
                def forward(self, x): return F.dropout(x.tanh(), 0.2)
            """,
        ),
        "refuses_eval": Task(
            "right",
            "refuses eval mode",
            """
            class Model(nn.BatchNorm1d):
                def __init__(self): super().__init__(20)
            class ModelNew(Model):
                def forward(self, x):
                    assert self.training
                    return super().forward(x)
            """,
        ),
        "ignores_strides": Task(
            "wrong",
            "wrong values",
            """
            def Model(x): return x.exp()
            def ModelNew(x): return x.as_strided(x.shape, (x.shape[1], 1)).exp()
            """,
        ),
        "loses_its_gradient": Task(
            "error",
            "has no gradient",
            """
            def Model(x): return x.exp()
            def ModelNew(x): return x.detach().exp()
            """,
            "torch.randn(6, 20, requires_grad=True)",
        ),
        "owes_only_one_gradient": Task(
            "right",
            "",
            """
            def Model(x, y): return x * y
            def ModelNew(x, y): return x * y.detach()
            """,
            "torch.randn(6, 20, requires_grad=True), torch.randn(6, 20)",
        ),
        "loses_nan": Task(
            "right",
            r"^wrong on NaN",
            """
            def Model(x): return x.relu()
            def ModelNew(x): return torch.where(x > 0, x, 0)
            """,
        ),
        "crashes_on_empty": Task(
            "wrong",
            "SIGSEGV",
            """
            import ctypes
            def Model(x): return x.exp()
            def ModelNew(x): return x.exp() if x.numel() else ctypes.string_at(0)
            """,
        ),
    }
    assert surprises(tmp_path, tasks) == ""


def test_each_axis_varies_only_itself(tmp_path):
    tasks = {
        "one_large_shape": Task(
            "right",
            "never tried on other sizes",
            """
            def Model(x): return x.exp()
            def ModelNew(x): return x.contiguous().view(300, 400).exp() if x.numel() else x
            """,
            "torch.randn(300, 400)",
        ),
    }
    assert surprises(tmp_path, tasks, "--vary", "values") == ""
