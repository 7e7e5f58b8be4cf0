"""Rounding, or another function? Each row of the table in docs/judging.md."""

from sources.pairs.tasks import Task, surprises


def test_in_float32(tmp_path):
    tasks = {
        "by_differences_of_sums": Task(
            "right",
            r"loses up to \d+ of 24 bits in float32",
            """
            def Model(x): return x[:, 1:] + x[:, :-1]
            def ModelNew(x):
                sums = F.pad(x.cumsum(1), (1, 0))
                return sums[:, 2:] - sums[:, :-2]
            """,
        ),
        "other_eps": Task(
            "wrong",
            "another function",
            """
            def Model(x): return F.layer_norm(x, x.shape[1:], eps=1e-5)
            def ModelNew(x): return F.layer_norm(x, x.shape[1:], eps=1e-6)
            """,
        ),
        "loses_bits_and_is_biased": Task(
            "wrong",
            "another function",
            """
            def Model(x): return x[:, 1:] + x[:, :-1]
            def ModelNew(x):
                sums = F.pad(x.cumsum(1), (1, 0))
                return (sums[:, 2:] - sums[:, :-2]) * 1.00002
            """,
        ),
        "one_pass_variance": Task(
            "wrong",
            "unstable",
            """
            def Model(x): return x.var(1, correction=0)
            def ModelNew(x): return (x * x).mean(1) - x.mean(1) ** 2
            """,
        ),
        "overflows_inside": Task(
            "wrong",
            "unstable",
            """
            def Model(x): return x.softmax(1)
            def ModelNew(x): return x.exp() / x.exp().sum(1, keepdim=True)
            """,
        ),
        "narrows": Task(
            "wrong",
            "narrows float32 to float16",
            """
            def Model(x): return x.sum(1) + 1000
            def ModelNew(x): return x.half().float().sum(1) + 1000
            """,
        ),
        "right_only_when_recorded": Task(
            "wrong",
            "wrong values",
            """
            def Model(x): return x.exp()
            def ModelNew(x): return x.exp() * (1.0001 if is_first() else 1)
            def is_first(calls=[]):
                calls.append(1)
                return len(calls) % 2
            """,
        ),
    }
    assert surprises(tmp_path, tasks) == ""


def test_in_a_half_type(tmp_path):
    tasks = {
        "hidden_approximation": Task(
            "wrong",
            "bfloat16 hides the difference",
            """
            def Model(x): return F.gelu(x)
            def ModelNew(x): return F.gelu(x, approximate="tanh")
            """,
            "torch.randn(6, 20).bfloat16()",
        ),
        "short_constants": Task(
            "right",
            "",
            """
            def Model(x): return F.gelu(x, approximate="tanh")
            def ModelNew(x):
                y = x.float()
                return (0.5 * y * (1 + (0.797885 * (y + 0.044715 * y**3)).tanh())).to(x.dtype)
            """,
            "torch.randn(6, 20).bfloat16()",
        ),
        "rounded_table": Task(
            "right",
            "",
            """
            def Model(x): return x * torch.arange(20, dtype=torch.float32).cos().to(x.dtype)
            TABLE = torch.arange(20.0).cos().half()
            def ModelNew(x): return x * TABLE.to(x.dtype)
            """,
            "torch.randn(6, 20).half()",
        ),
        "rounds_by_adding": Task(
            "right",
            "",
            """
            def Model(x): return x.clamp(0, 100).round()
            def ModelNew(x): return x.clamp(0, 100) + 1024 - 1024
            """,
            "torch.randn(6, 20).half()",
        ),
        "copies_a_storage": Task(
            "right",
            "",
            """
            import copy
            def Model(x): return x.exp()
            def ModelNew(x): return copy.deepcopy(x).exp_()
            """,
            "torch.randn(6, 20).half()",
        ),
        "cancels_to_zero": Task(
            "right",
            "",
            """
            def Model(x, w): return (x @ w.T).float().log_softmax(1)[:, 0].mean()
            def ModelNew(x, w):
                return ((x * w[0]).float().sum(1) - (x.float() @ w.float().T).logsumexp(1)).mean()
            """,
            "torch.randn(4, 32).bfloat16(), torch.randn(9, 32).bfloat16()",
        ),
    }
    assert surprises(tmp_path, tasks) == ""
