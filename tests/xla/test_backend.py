import copy
import subprocess
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from opwright import xla
from opwright.xla import _crossing
from opwright.xla._crossing import to_array, to_tensor

X = torch.linspace(-2, 3, 24).view(2, 3, 4)


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    xla.clear_metrics()


def compiled(function, fallback="error", **options):
    return torch.compile(function, backend="opwright_xla", options={"fallback": fallback}, **options)


def events(kind):
    return next(int(line.split()[-3]) for line in xla.metrics_report().splitlines() if line.startswith(kind))


def test_a_training_step_matches_eager_with_no_fallback():
    torch.manual_seed(0)
    convolutional = nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(2)
    transformer = nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True), nn.Flatten(), nn.Linear(64, 3)
    model, x = nn.Sequential(*convolutional, *transformer), torch.randn(2, 3, 8, 8)
    twin = copy.deepcopy(model)
    for module, run in ((model, model), (twin, compiled(twin))):
        optimiser = torch.optim.SGD(module.parameters(), 0.1)
        for _ in range(2):
            optimiser.zero_grad()
            F.cross_entropy(run(x), torch.tensor([0, 2])).backward()
            optimiser.step()
    assert_close(twin.state_dict(), model.state_dict())
    assert xla.counters()["xla::convolution_backward"] == 2 and (events("compiles"), events("cache hits")) == (2, 2)


def test_mutation_views_and_several_outputs():
    def f(x, y):
        x[:, 0].mul_(2)
        z = (x + y).transpose(0, 2)
        return x.transpose(0, 1), z, z[1], y.clone(), None

    x, eager_x, y = X.clone(), X.clone(), X.flip(0)
    out, expected = compiled(f)(x, y), f(eager_x, y)
    assert_close((x, *out), (eager_x, *expected), check_stride=True)
    out[1].zero_()
    assert out[0].data_ptr() == x.data_ptr() and not out[2].any() and out[3].data_ptr() != y.data_ptr()


def test_wide_dtypes_odd_layouts_and_empty_tensors_leave_jax_as_it_was():
    inputs = [X.double() / 3, X.long() + 2**60, (X * 1j).conj(), (X * 1j).conj().imag, X[:, ::2], X[0, 0].expand(2, 4)]
    inputs += [X[:0], X.permute(2, 0, 1), X.bfloat16(), X[1, 1, 1]]
    assert_close(compiled(lambda xs: [x + 1 for x in xs])(inputs), [x + 1 for x in inputs], rtol=0, atol=0)
    assert not jax.config.jax_enable_x64 and jnp.arange(1).dtype == jnp.int32


def test_changing_shapes():
    def f(x):
        return x.flatten(1).softmax(1) * x.shape[0]

    run = compiled(f, dynamic=True)
    for x in (X.clone(), X.repeat(2, 2, 1), X.clone()):
        assert_close(run(x), f(x))
    assert (events("compiles"), xla.counters()["xla::_softmax"]) == (2, 3)


def test_a_weight_is_shared_and_so_its_update_is_seen():
    layer = nn.Linear(4, 16)
    run = compiled(layer)
    with torch.no_grad():
        run(X)
        shared = _crossing.to_array(layer.weight, (0, 1), _crossing.default_device())
        assert jax.device_put(shared).unsafe_buffer_pointer() == layer.weight.data_ptr()
        layer.weight.data.add_(1)
        layer.bias.data = torch.ones(16)
        assert_close(run(X), layer(X))


def test_an_unaligned_weight_is_moved_once_and_its_views_follow():
    layer, memory = nn.Linear(4, 16), bytearray(1000)
    layer.weight = nn.Parameter(torch.frombuffer(memory, dtype=torch.float32, count=64, offset=4).view(16, 4))
    run, saved = compiled(layer), layer.state_dict()
    with torch.no_grad():
        run(X)
        address = layer.weight.data_ptr()
        saved["weight"].data.add_(1)
        assert_close(run(X), X @ torch.ones(4, 16) + layer.bias)
    assert (address % 64, address) == (0, layer.weight.data_ptr())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_statistics_have_the_dtype_of_wider_parameters(dtype):
    def normalise(x, weight):
        return torch.ops.aten.native_layer_norm(x, [4], weight, None, 1e-5)

    assert_close(compiled(normalise)(X.to(dtype), torch.ones(4)), normalise(X.to(dtype), torch.ones(4)))


def test_a_fallback_runs_between_programs_is_counted_each_time_and_warns_once():
    def f(x):
        return torch.special.i0e(x + 1) * 2

    run = compiled(f, "warn")
    with pytest.warns(UserWarning, match="aten::special_i0e on the CPU") as caught:
        assert_close([run(X), run(X)], [f(X)] * 2)
    assert sum("opwright_xla" in str(each.message) for each in caught) == 1
    assert xla.counters() == {"aten::special_i0e": 2, "xla::add": 2, "xla::mul": 2}


def test_a_forbidden_fallback_names_the_operator_and_the_line():
    def f(x):
        return x.lgamma()

    with pytest.raises(NotImplementedError, match=r"(?s)aten::lgamma.*test_backend\.py.*return x\.lgamma\(\)"):
        compiled(f)(X)
    with pytest.raises(Exception, match="one option is 'fallback'"):
        compiled(torch.sin, "never")(X)


@pytest.mark.filterwarnings("ignore:opwright_xla")
def test_a_shape_that_depends_on_data():
    def f(x):
        return (x > 0).nonzero() * 2

    run = compiled(f, "warn", fullgraph=True)
    assert_close([run(X), run(-X)], [f(X), f(-X)])
    assert xla.counters()["aten::nonzero"] == xla.counters()["xla::mul"] == 2


@torch.library.custom_op("xla_tests::scale", mutates_args=())
def scale(x: torch.Tensor, factor: float) -> torch.Tensor:
    return x * factor


scale.register_fake(lambda x, factor: torch.empty_like(x))


@pytest.mark.filterwarnings("ignore:opwright_xla")
def test_a_users_lowering_may_decline():
    @xla.register_lowering(scale)
    def _(out, x, factor):
        if factor < 0:
            raise NotImplementedError("a negative factor")
        return x * factor

    assert_close(compiled(lambda x: scale(scale(scale(x, 2.0), -1.0), 3.0), "warn")(X), X * -6)
    assert xla.counters() == {"aten::xla_tests.scale": 1, "xla::scale": 2}


def test_what_eager_raises_is_raised():
    with pytest.raises(IndexError, match="out of range"):
        compiled(lambda x, index: x[index])(X, torch.tensor([2]))
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        compiled(lambda x: 1 // x)(X.long())


def test_random_numbers_follow_torchs_seed():
    run = compiled(lambda x: F.dropout(x) + torch.rand(4))
    torch.manual_seed(0)
    first, second = run(X), run(X)
    torch.manual_seed(0)
    assert torch.equal(run(X), first) and not torch.equal(first, second)


def test_hlo_is_labelled_and_leaves_no_trace():
    x = X.clone()
    text = xla.hlo(lambda x: x.add_(1).tanh(), x)
    assert "tanh(" in text and "aten.tanh" in text and torch.equal(x, X) and not xla.counters()


def test_without_jax_the_error_names_the_extra():
    script = "import sys; sys.modules['jax'] = None; import opwright.xla"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "pip install 'jax" in done.stderr


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool, torch.complex64])
@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_a_result_on_an_accelerator_comes_back_without_jaxs_cpu_platform(monkeypatch, dtype, shape):
    expected = torch.randn(shape).to(dtype)
    array = to_array(expected, tuple(range(len(shape))), jax.devices()[0]).reshape(shape)

    class OnAccelerator:
        size, device = expected.numel(), SimpleNamespace(platform="gpu")

        def __array__(self, dtype=None, copy=None):
            return np.array(array)

    monkeypatch.delattr(jax, "devices")
    assert torch.equal(to_tensor(OnAccelerator(), tuple(range(len(shape))), dtype, set()), expected)


def test_a_compiled_lstm_reaches_xla():
    model, x = torch.nn.LSTM(3, 4), torch.randn(2, 1, 3)
    compiled = torch.compile(model, backend="opwright_xla", options={"fallback": "error"})
    torch.testing.assert_close(compiled(x)[0], model(x)[0])
    assert xla.counters()["xla::tanh"] >= 4


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["AdamW", "RMSprop", "Adagrad"])
def test_a_compiled_optimizer_step_has_no_fallback(kind):
    weights = [torch.nn.Parameter(torch.ones(3)) for _ in range(2)]
    plain, other = (getattr(torch.optim, kind)([each]) for each in weights)
    for each, step in zip(weights, (plain.step, torch.compile(other.step, backend="opwright_xla")), strict=True):
        each.grad = torch.tensor([1.0, -2, 3])
        step()
    torch.testing.assert_close(*weights)
    assert xla.counters() and not [name for name in xla.counters() if name.startswith("aten::")]


def test_a_function_that_keeps_compiling_warns_once_with_the_cause():
    compiled = torch.compile(lambda x: x.sin(), backend="opwright_xla", dynamic=True)
    with pytest.warns(UserWarning, match=r"8 times in a row.*shape \[8\].* to shape \[9\]") as caught:
        list(map(compiled, map(torch.ones, range(2, 13))))
    assert sum("in a row" in str(each.message) for each in caught) == 1


@pytest.mark.slow
def test_a_second_process_finds_its_programs_in_the_persistent_cache(tmp_path):
    script = (
        "import sys, jax, torch; from opwright import xla; xla.use_persistent_cache(sys.argv[1])\n"
        "jax.monitoring.register_event_listener(lambda name, **_: print(name))\n"
        "torch.compile(lambda x: x.sin() + 1, backend='opwright_xla')(torch.ones(3))"
    )
    command = [sys.executable, "-c", script, tmp_path / "my cache é"]
    first, second = (subprocess.run(command, capture_output=True, text=True, check=True).stdout for _ in range(2))
    assert "cache_hits" not in first and "cache_hits" in second
