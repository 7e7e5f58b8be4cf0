"""Each excuse for a mismatch, beside a wrong answer that it must not cover."""

from sources.pairs.tasks import Task, surprises


def test_only_a_deliberate_refusal_is_one(tmp_path):
    tasks = {
        "asserts": Task(
            "right",
            "refuses x0.dim1=17",
            """
            def Model(x): return x.exp()
            def ModelNew(x):
                assert x.shape[1] != 17
                return x.exp()
            """,
        ),
        "checks": Task(
            "right",
            "refuses transposed input",
            """
            def Model(x): return x.exp()
            def ModelNew(x):
                torch._check(x.is_contiguous())
                return x.exp()
            """,
        ),
        "one_shape": Task(
            "right",
            "refuses x0.dim0=5 with x0.dim1=7",
            """
            def Model(x): return x.exp()
            def ModelNew(x):
                if x.shape != (6, 20):
                    raise NotImplementedError
                return x.exp()
            """,
        ),
        "unpacks": Task(
            "wrong",
            "ValueError",
            """
            def Model(x): return x.exp()
            def ModelNew(x):
                rows, columns = x.squeeze().shape
                return x.exp()
            """,
        ),
        "says_unsupported": Task(
            "wrong",
            "RuntimeError: unsupported",
            """
            def Model(x): return x.exp()
            def ModelNew(x):
                if x.shape[1] == 17:
                    raise RuntimeError("unsupported")
                return x.exp()
            """,
        ),
        "views": Task(
            "wrong",
            "view size",
            """
            def Model(x): return x.exp()
            def ModelNew(x): return x.view(-1).exp().view(x.shape)
            """,
        ),
        "refuses_values": Task(
            "unproven",
            "refuses some other values",
            """
            def Model(x): return x.clamp(max=10)
            def ModelNew(x):
                if x.max() > 10:
                    raise ValueError("too large")
                return x.clone()
            """,
        ),
    }
    assert surprises(tmp_path, tasks) == ""


def test_where_the_reference_has_no_finite_answer_the_rest_is_judged(tmp_path):
    tasks = {
        "overflows": Task(
            "right",
            "",
            """
            def Model(x): return (x * 2).exp()
            def ModelNew(x): return x.exp().square()
            """,
        ),
        "clamps_what_overflows": Task(
            "wrong",
            "wrong values",
            """
            def Model(x): return x.exp()
            def ModelNew(x): return x.clamp(-50, 50).exp()
            """,
        ),
        "masks_too_few": Task(
            "wrong",
            "wrong values",
            """
            def Model(x): return x.masked_fill(torch.ones_like(x).triu(1).bool(), -math.inf)
            def ModelNew(x):
                mask = torch.ones_like(x).triu(1).bool()
                mask[:, 32:] = False
                return x.masked_fill(mask, -math.inf)
            """,
        ),
        "definite": Task(
            "right",
            "",
            """
            def Model(a): return torch.linalg.cholesky(a)
            def ModelNew(a): return torch.linalg.cholesky(a, upper=True).T
            """,
            "torch.eye(5) + 0.5",
        ),
        "remembers_the_example": Task(
            "wrong",
            "wrong values",
            """
            def Model(a): return torch.linalg.cholesky(a)
            def ModelNew(a): return torch.linalg.cholesky(torch.eye(len(a)) + 0.5)
            """,
            "torch.eye(5) + 0.5",
        ),
    }
    assert surprises(tmp_path, tasks) == ""


def test_each_output_has_to_be_proven_by_itself(tmp_path):
    tasks = {
        "with_a_constant": Task(
            "right",
            r"^$",
            """
            def Model(x): return x.exp(), torch.zeros_like(x), x.shape[0]
            def ModelNew(x): return x.exp(), x.new_zeros(x.shape), len(x)
            """,
        ),
        "flag_never_set": Task(
            "unproven",
            "no case could have failed in output 1",
            """
            def Model(x): return x.tanh(), (x == 12345).any()
            def ModelNew(x): return x.tanh(), torch.tensor(False)
            """,
        ),
        "chaos_beside_a_sum": Task(
            "unproven",
            "no case could have failed in output 1",
            """
            def Model(x): return x.tanh(), ((x + 1) * 1e12).sin()
            def ModelNew(x): return x.tanh(), torch.zeros_like(x)
            """,
        ),
        "returns_nothing": Task(
            "unproven",
            "proves nothing",
            """
            def Model(x): return None
            def ModelNew(x): return None
            """,
        ),
        "constant_outside_torch": Task(
            "unproven",
            "proves nothing",
            """
            def Model(x): return torch.from_numpy(x.numpy() * 0)
            def ModelNew(x): return torch.zeros_like(x)
            """,
        ),
    }
    assert surprises(tmp_path, tasks) == ""


def test_a_reference_that_writes_through_a_pointer_is_held_to_what_it_wrote(tmp_path):
    reference = """
        import ctypes
        def Model(x):
            y, doubled = x.contiguous() * 1.9, (2 * x).contiguous()
            ctypes.memmove(y.untyped_storage().data_ptr(), doubled.untyped_storage().data_ptr(), y.nbytes)
            return y
        def ModelNew(x): return x * {}
    """
    tasks = {"same": Task("right", "", reference.format(2)), "near": Task("wrong", "", reference.format(1.99))}
    assert surprises(tmp_path, tasks, "--vary", "none") == ""


def test_randomness_excuses_only_what_it_reaches(tmp_path):
    tasks = {
        "copies_first": Task(
            "right",
            "",
            """
            def Model(x): return F.dropout(x.tanh(), 0.3)
            def ModelNew(x): return F.dropout(x.contiguous().tanh(), 0.3)
            """,
        ),
        "wrong_beside_noise": Task(
            "wrong",
            "wrong values in output 1",
            """
            def Model(x): return x + torch.rand_like(x), x.tanh()
            def ModelNew(x): return x + torch.randn_like(x), x.sigmoid()
            """,
        ),
        "forgets_the_scale": Task(
            "wrong",
            "wrong values",
            """
            def Model(x): return F.dropout(x, 0.3)
            def ModelNew(x): return x * torch.empty_like(x).bernoulli_(0.7)
            """,
        ),
        "other_numbers": Task(
            "unproven",
            "the reference is random",
            """
            def Model(x): return F.dropout(x, 0.3)
            def ModelNew(x): return x * (torch.rand_like(x) > 0.3) / 0.7
            """,
        ),
        "uses_the_draws_otherwise": Task(
            "unproven",
            "the reference is random",
            """
            def Model(x): return x * (torch.rand_like(x) > 0.3)
            def ModelNew(x): return x * (torch.rand_like(x) < 0.7)
            """,
        ),
        "drops_a_tail_beside_the_draws": Task(
            "wrong",
            "wrong values",
            """
            def Model(x): return x * (torch.rand_like(x) > 0.3)
            def ModelNew(x): return x * (torch.rand_like(x) > 0.3) * (torch.arange(x.shape[1]) < x.shape[1] // 4 * 4)
            """,
        ),
        "branches_at_random": Task(
            "unproven",
            "the reference is random",
            """
            def Model(x): return x.exp() if torch.rand(()) < 0.6 else x.sin()
            def ModelNew(x): return x.exp() if torch.rand(()) > 0.4 else x.sin()
            """,
        ),
    }
    assert surprises(tmp_path, tasks) == ""


def test_a_tie_may_break_either_way_but_only_among_the_tied(tmp_path):
    tasks = {
        "last_maximum": Task(
            "right",
            "",
            """
            def Model(x): return x.argmax(1)
            def ModelNew(x): return x.shape[1] - 1 - x.flip(1).argmax(1)
            """,
        ),
        "gathers_by_integer_ties": Task(
            "right",
            "",
            """
            def Model(keys, x): return x.view_as(keys).gather(1, keys.argmax(1, keepdim=True))
            def ModelNew(keys, x): return x.flip(1).gather(1, keys.flip(1).argmax(1, keepdim=True))
            """,
            "torch.randint(0, 30, (6, 20)), torch.randn(6, 20)",
        ),
        "averages_tied_places": Task(
            "wrong",
            "wrong values",
            """
            def Model(x): return x.argmin(1).int()
            def ModelNew(x):
                tied = x == x.amin(1, keepdim=True)
                return ((tied * torch.arange(x.shape[1])).sum(1) // tied.sum(1)).int()
            """,
        ),
        "repeats_an_index": Task(
            "wrong",
            "wrong values",
            """
            def Model(x): return x.sort(1).indices
            def ModelNew(x): return (x.sort(1).values[:, :, None] == x[:, None]).int().argmax(2)
            """,
        ),
        "unstable_sort": Task(
            "wrong",
            "wrong values",
            """
            def Model(x): return x.sort(dim=1, stable=True).indices
            def ModelNew(x): return x.shape[1] - 1 - x.flip(1).sort(dim=1, stable=True).indices
            """,
        ),
        "far_off_at_a_step": Task(
            "wrong",
            "wrong values",
            """
            def Model(x): return (x * 1.0).floor().long()
            def ModelNew(x): return torch.where((x == x.floor()) & (x.abs() == 1), 999, x.floor().long())
            """,
        ),
    }
    assert surprises(tmp_path, tasks) == ""


def test_a_layout_is_tried_again_with_values_that_do_not_saturate(tmp_path):
    reference = "def Model(x): return torch.where(x.abs().max() < 0.05, x.roll(1, 1), 0.0)\n"
    by_storage = "def ModelNew(x): return Model(x.as_strided(x.shape, (x.shape[1], 1)))"
    tasks = {
        "same": Task("right", "", f"{reference}def ModelNew(x): return Model(x.contiguous())"),
        "raises_on_small_slices": Task(
            "wrong",
            "IndexError",
            f"{reference}def ModelNew(x): return x[99] if x.stride(1) == 2 and Model(x).any() else Model(x)",
        ),
        "ignores_strides": Task("wrong", "wrong values", reference + by_storage),
    }
    assert not surprises(tmp_path, tasks, "--vary", "values,layouts")


def test_what_the_reference_cannot_run_excuses_nothing_beside_it(tmp_path):
    picky = "def Model(x):\n    assert x.min() > -20\n    return x.exp()\n"
    pooling, volume = "def Model(x): return F.avg_pool3d(x, 1)\n", "torch.randn(1, 2, 2, 2)"
    tasks = {
        "picky_same": Task("right", "", f"{picky}def ModelNew(x): return x.exp()"),
        "picky_wrong": Task("wrong", "wrong values", f"{picky}def ModelNew(x): return x.exp() + (x.max() < 0.1)"),
        "no_kernel_for_either": Task(
            "unproven", "want of a kernel", f"{pooling}def ModelNew(x): return Model(x)", volume
        ),
        "no_kernel_raises": Task("error", "IndexError", f"{pooling}def ModelNew(x): return x[9]", volume),
        "no_kernel_wrong": Task("wrong", "wrong values", f"{pooling}def ModelNew(x): return x * 2", volume),
    }
    assert not surprises(tmp_path, tasks, "--vary", "values", "--dtype", "float16")


def test_an_input_that_is_constant_in_the_example_is_varied_if_it_is_a_mask_and_otherwise_named(tmp_path):
    pooling = "def Model(x, mask): return (x * mask).sum(1)\ndef ModelNew(x, mask): return {}"
    by_length = "(x * (torch.arange(x.shape[1]) < mask.sum(1, keepdim=True))).sum(1)"
    tasks = {
        "zeros": Task(
            "right",
            "x1 has one value throughout",
            "def Model(x, state): return x + state\ndef ModelNew(x, state): return x + 0",
            "torch.randn(6, 20), torch.zeros(6, 20)",
        ),
        "no_padding": Task(
            "wrong",
            "wrong values",
            "def Model(x, pad): return x.masked_fill(pad, 0)\ndef ModelNew(x, pad): return x + 0",
            "torch.randn(6, 20), torch.zeros(6, 20).bool()",
        ),
    }
    for dtype in ("bool", "long", "float"):
        inputs = f"torch.randn(6, 20), torch.ones(6, 20).{dtype}()"
        tasks[f"ignores_{dtype}"] = Task("wrong", "wrong values", pooling.format("x.sum(1)"), inputs)
        tasks[f"counts_{dtype}"] = Task("right", "", pooling.format(by_length), inputs)
    assert surprises(tmp_path, tasks, "--vary", "values") == ""


def test_a_shipped_model_owes_nothing_for_an_empty_row_but_must_heed_its_mask(tmp_path):
    pooling = "def Model(x, mask): return (x * mask).sum(1)\ndef ModelNew(x, mask): return {}"
    inputs = "torch.randn(6, 20), torch.ones(6, 20, dtype=torch.long)"
    tasks = {
        "fills": Task("right", "leaves nothing of a row", pooling.format("Model(x, mask) + (mask.sum(1) < 1)"), inputs),
        "ignores_the_mask": Task("wrong", "wrong values", pooling.format("x.sum(1)"), inputs),
    }
    assert surprises(tmp_path, tasks, "--as-shipped", "--vary", "values") == ""


def test_a_model_shipped_in_float16_owes_nothing_far_from_its_example_but_all_near_it(tmp_path):
    scaling = """
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.gain = nn.Parameter(torch.full((20,), 4096.0))
            def forward(self, x): return x * self.gain / 4096
        class ModelNew(Model):
            def __init__(self):
                super().__init__()
                self.half()
            def forward(self, x): return {}
    """
    tasks = {
        "overflows": Task("right", "far from the example's", scaling.format("super().forward(x)")),
        "sorts": Task(
            "wrong", "wrong values", scaling.format("super().forward(x).sort().values"), "torch.randn(6, 20).sort()[0]"
        ),
    }
    assert surprises(tmp_path, tasks, "--as-shipped", "--vary", "values") == ""
