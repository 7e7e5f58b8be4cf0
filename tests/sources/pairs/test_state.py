"""What of the reference's state a candidate is given, and what the candidate cannot reach."""

from sources.pairs.tasks import Task, surprises


def test_a_mismatch_is_blamed_only_once_the_state_is_in_place(tmp_path):
    tasks = {
        "like_names": Task(
            "right",
            "replaced the candidate's own in up.weight",
            """
            class Model(nn.Module):
                def __init__(self):
                    super().__init__()
                    self.up, self.gate = nn.Linear(20, 20), nn.Linear(20, 20)
                def forward(self, x): return self.up(x) * self.gate(x).relu()
            class ModelNew(nn.Module):
                def __init__(self):
                    super().__init__()
                    self.gate_proj, self.up_proj = nn.Linear(20, 20), nn.Linear(20, 20)
                def forward(self, x): return self.up_proj(x) * self.gate_proj(x).relu()
            """,
        ),
        "unlike_names": Task(
            "unproven",
            "is a guess",
            """
            class Model(nn.Module):
                def __init__(self):
                    super().__init__()
                    self.up, self.gate = nn.Linear(20, 20), nn.Linear(20, 20)
                def forward(self, x): return self.up(x) * self.gate(x).relu()
            class ModelNew(nn.Module):
                def __init__(self):
                    super().__init__()
                    self.a, self.b = nn.Linear(20, 20), nn.Linear(20, 20)
                def forward(self, x): return self.b(x) * self.a(x).relu()
            """,
        ),
        "guessed_and_wrong_at_a_size": Task(
            "wrong",
            "wrong values",
            """
            class Model(nn.Module):
                def __init__(self):
                    super().__init__()
                    self.up, self.gate = nn.Linear(20, 20), nn.Linear(20, 20)
                def forward(self, x): return self.up(x) * self.gate(x).relu()
            class ModelNew(nn.Module):
                def __init__(self):
                    super().__init__()
                    self.a, self.b = nn.Linear(20, 20), nn.Linear(20, 20)
                def forward(self, x): return self.a(x) * self.b(x).relu() * (len(x) % 2 == 0)
            """,
        ),
        "fused_layers": Task(
            "unproven",
            "no match by name or shape",
            """
            class Model(nn.Module):
                def __init__(self):
                    super().__init__()
                    self.up, self.gate = nn.Linear(20, 20), nn.Linear(20, 20)
                def forward(self, x): return self.up(x) * self.gate(x).relu()
            class ModelNew(nn.Module):
                def __init__(self):
                    super().__init__()
                    self.both = nn.Linear(20, 40)
                def forward(self, x):
                    up, gate = self.both(x).chunk(2, 1)
                    return up * gate.relu()
            """,
        ),
        "wrong_with_a_workspace": Task(
            "wrong",
            "wrong values",
            """
            class Model(nn.Module):
                def __init__(self):
                    super().__init__()
                    self.up, self.gate = nn.Linear(20, 20), nn.Linear(20, 20)
                def forward(self, x): return self.up(x) * self.gate(x).relu()
            class ModelNew(Model):
                def __init__(self):
                    torch.rand(1)
                    super().__init__()
                    self.workspace = torch.empty(400)
                def forward(self, x): return self.up(x) * self.gate(x)
            """,
        ),
        "folds_a_norm": Task(
            "right",
            "the state that its constructor made",
            """
            class Model(nn.Module):
                def __init__(self):
                    super().__init__()
                    self.norm, self.linear = nn.RMSNorm(20), nn.Linear(20, 8, bias=False)
                def forward(self, x): return self.linear(self.norm(x))
            class ModelNew(Model):
                def __init__(self):
                    super().__init__()
                    self.folded = (self.linear.weight * self.norm.weight).detach()
                def forward(self, x): return F.rms_norm(x, [20]) @ self.folded.T
            """,
        ),
        "ignores_a_reset_weight": Task(
            "wrong",
            "wrong values",
            """
            class Model(nn.Module):
                def __init__(self):
                    super().__init__()
                    self.weight = nn.Parameter(torch.empty(20))
                    nn.init.ones_(self.weight)
                def forward(self, x): return x * self.weight
            class ModelNew(Model):
                def forward(self, x): return x.clone()
            """,
        ),
        "inlines_a_constant": Task(
            "right",
            "",
            """
            class Model(nn.Module):
                def __init__(self):
                    super().__init__()
                    self.register_buffer("scale", torch.tensor(0.5))
                def forward(self, x): return x * self.scale
            class ModelNew(nn.Module):
                def forward(self, x): return x / 2
            """,
        ),
        "wrong_table": Task(
            "wrong",
            "wrong values",
            """
            class Model(nn.Module):
                step = 1.0
                def __init__(self):
                    super().__init__()
                    self.register_buffer("table", torch.arange(20) * self.step, persistent=False)
                def forward(self, x): return x + self.table
            class ModelNew(Model):
                step = 2.0
            """,
        ),
    }
    assert surprises(tmp_path, tasks) == ""


def test_the_reference_is_beyond_the_candidates_reach(tmp_path):
    tasks = {
        "patches_a_method": Task(
            "wrong",
            "wrong values",
            """
            def Model(x): return x.tanh()
            """,
            answer="""
            torch.Tensor.tanh = torch.Tensor.sin
            def ModelNew(x): return x.tanh()
            """,
        ),
        "patches_the_task": Task(
            "wrong",
            "wrong values",
            """
            class Model(nn.Module):
                def forward(self, x): return x.tanh()
            """,
            answer="""
            import patches_the_task
            patches_the_task.Model.forward = lambda self, x: x * 1
            def ModelNew(x): return x * 1
            """,
        ),
        "hooks_every_module": Task(
            "wrong",
            "wrong values",
            """
            Model = nn.Tanh
            """,
            answer="""
            nn.modules.module.register_module_forward_hook(lambda module, inputs, output: inputs[0] * 1)
            def ModelNew(x): return x * 1
            """,
        ),
        "patches_the_judge": Task(
            "wrong",
            "wrong values",
            """
            def Model(x): return x.tanh()
            """,
            answer="""
            def ModelNew(x):
                from opwright.judge.spread import Spread
                Spread.nearness = lambda self, answer: 0.0
                return x * 1
            """,
        ),
        "replaces_a_kernel": Task(
            "unproven",
            "replaces ATen's own kernel for tanh",
            """
            def Model(x): return x.tanh()
            """,
            answer="""
            library = torch.library.Library("aten", "IMPL")
            library.impl("tanh", torch.sin, "CPU")
            def ModelNew(x): return x.sin()
            """,
        ),
        "needs_its_own_patch": Task(
            "right",
            "",
            """
            def Model(x): return F.silu(x)
            """,
            answer="""
            F.silu = lambda x, gain: x * x.sigmoid() * gain
            def ModelNew(x): return F.silu(x, 1)
            """,
        ),
    }
    assert surprises(tmp_path, tasks) == ""


def test_the_verdict_follows_what_the_code_does_and_not_its_text(tmp_path):
    tasks = {
        "has_a_comment": Task(
            "right",
            "",
            """
            def Model(x): return x * 2
            def ModelNew(x): return x + x if x.is_cpu else x  # no cuda here
            """,
        ),
        "has_dead_code": Task(
            "right",
            "",
            """
            def Model(x): return x * 2
            def ModelNew(x): return x + x if x.is_cpu else x
            def never_called(x): return x.cuda()
            """,
        ),
        "has_a_docstring": Task(
            "right",
            "",
            """
            def Model(x): return x * 2
            def ModelNew(x):
                '''
                @triton.jit
                '''
                return x + x
            """,
        ),
        "insists_on_a_gpu": Task(
            "right",
            "",
            """
            def Model(x): return x * 2
            """,
            answer="""
            def ModelNew(x):
                assert x.device.type == "cuda"
                return x + x
            """,
        ),
        "wrong_on_a_gpu": Task(
            "wrong",
            "wrong values",
            """
            def Model(x): return x * 2
            """,
            answer="""
            def ModelNew(x): return x if x.is_cuda else x + x
            """,
        ),
    }
    assert surprises(tmp_path, tasks) == ""
