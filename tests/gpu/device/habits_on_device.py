"""What code for CUDA does every day. test_device.py runs this file under `opwright simulate`."""

import copy
import io
import subprocess
import sys
import threading

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.checkpoint import checkpoint


def cuda(*shape, **options):
    return torch.randn(*shape, device="cuda", **options)


def test_a_tensor_is_a_plain_one_with_cudas_dispatch_key():
    x = cuda(3)
    assert type(x) is torch.Tensor and x.device == torch.device("cuda", 0) and "CUDA" in str(torch._C._dispatch_keys(x))
    assert "device='cuda:0'" in repr(x) and x.cpu().is_cpu and x.data_ptr() % 256 == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x + torch.ones(3), "same device"),
        (lambda x: torch.cat([x, torch.ones(3)]), "same device"),
        (lambda x: x.index_select(0, torch.tensor([0])), "same device"),
        (lambda x: torch.ones(3)[x.long() * 0], "same device"),
        (lambda x: torch.ones(()).add_(x[0]), "same device"),
        (lambda x: x.numpy(), "can't convert cuda:0 device type tensor to numpy"),
        (lambda x: x.to("cuda:1"), "invalid device ordinal"),
        (lambda x: x.normal_(generator=torch.Generator()), "Expected a 'cuda' device type for generator"),
        (lambda x: x[1:].copy_(x[:-1]), "single memory location"),
    ],
)
def test_what_a_gpu_refuses(call, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        call(cuda(3))


def test_what_a_gpu_takes_from_the_host():
    x = torch.arange(3.0, device="cuda")
    assert (x * torch.tensor(2.0))[torch.tensor([2, 1])].tolist() == [4, 2]
    assert x.copy_(torch.ones(3)).tolist() == [1, 1, 1]


def test_a_custom_operator_needs_a_kernel_for_cuda():
    operator = torch.library.custom_op(
        "habits::twice", lambda x: 2 * x, mutates_args=(), device_types="cpu", schema="(Tensor x) -> Tensor"
    )
    with pytest.raises(NotImplementedError, match="CUDA"):
        operator(cuda(2))


@given(st.lists(st.integers(0, 5), max_size=3), st.sampled_from([torch.float16, torch.int8, torch.complex64]))
def test_resizing_reaches_views_and_keeps_values(shape, dtype):
    x = torch.ones(2, dtype=dtype, device="cuda")
    view = x[:1]
    x.resize_(shape)
    assert view.data_ptr() == x.untyped_storage().data_ptr() and view.item() == 1
    out = torch.empty(0, dtype=dtype, device="cuda")
    alias = out.view(0)
    assert torch.add(*[torch.ones(shape, dtype=dtype, device="cuda")] * 2, out=out) is out and (out == 2).all()
    assert alias.untyped_storage().nbytes() == out.nbytes


def test_unwritten_memory_is_marked_and_a_freed_storage_is_refused():
    assert torch.empty(5, device="cuda").isnan().all()
    x = cuda(4)
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="after its storage was freed"):
        x.sum()


MODELS = {
    "conv": lambda: torch.nn.Sequential(torch.nn.Conv1d(4, 4, 3), torch.nn.BatchNorm1d(4), torch.nn.GroupNorm(2, 4)),
    "transformer": lambda: torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0),
    "lstm": lambda: torch.nn.LSTM(8, 5),
    "gru": lambda: torch.nn.GRU(8, 5),
    "rms_norm": lambda: torch.nn.RMSNorm(8),
}


@pytest.mark.parametrize("name", MODELS)
def test_training_gives_the_cpus_weights(name):
    torch.manual_seed(0)
    x, models = torch.randn(3, 4, 8), {"cpu": MODELS[name]()}
    models["cuda"] = copy.deepcopy(models["cpu"]).cuda()
    for device, model in models.items():
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        for _ in range(2):
            out = model(x.to(device))
            (out[0] if isinstance(out, tuple) else out).sin().mean().backward()
            optimizer.step()
    torch.testing.assert_close(*(each.state_dict() for each in models.values()), check_device=False)


def test_mixed_precision():
    layer, scaler = torch.nn.Linear(4, 4).cuda(), torch.amp.GradScaler()
    optimizer, before = torch.optim.AdamW(layer.parameters(), fused=True), layer.weight.clone()
    with torch.autocast("cuda"):
        hidden = layer(cuda(2, 4))
        out = hidden.softmax(-1)
    assert (hidden.dtype, out.dtype) == (torch.float16, torch.float32)
    scaler.scale(out[0, 0] / 100).backward()
    scaler.step(optimizer)
    assert not torch.equal(layer.weight, before)
    assert torch.mm(hidden.detach(), hidden.detach().T, out_dtype=torch.float32).dtype == torch.float32


def test_generators_are_the_devices_own():
    torch.manual_seed(1)
    on_host, state = torch.get_rng_state(), torch.cuda.get_rng_state()
    first, second = F.dropout(cuda(50)), F.dropout(cuda(50))
    assert torch.equal(torch.get_rng_state(), on_host) and not torch.equal(first, second) and len(state) == 16
    torch.cuda.set_rng_state(state)
    assert torch.equal(F.dropout(cuda(50)), first)
    own = [torch.Generator("cuda").manual_seed(seed) for seed in (3, 3, 4)]
    a, b, c = (cuda(9, generator=each) for each in own)
    assert own[0].device.type == "cuda" and torch.equal(a, b) and not torch.equal(a, c)


def test_a_checkpoint_draws_the_same_mask_again():
    x = torch.ones(99, device="cuda", requires_grad=True)
    out = checkpoint(F.dropout, x, use_reentrant=False)
    assert torch.equal(torch.autograd.grad(out.sum(), x)[0], out)


def test_streams_and_events():
    side, start, end = torch.cuda.Stream(), *(torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        assert torch.cuda.current_stream() == side == torch.accelerator.current_stream()
        cuda(3).record_stream(side)
    end.record()
    torch.cuda.current_stream().wait_event(side.record_event())
    torch.accelerator.synchronize()
    assert torch.cuda.current_stream() == torch.cuda.default_stream() != side and start.elapsed_time(end) > 0


def test_pinned_memory_and_a_data_loader():
    x = torch.arange(4.0).pin_memory()
    assert x.is_pinned() and x[1:].is_pinned() and not torch.ones(1).is_pinned()
    assert x.to("cuda", non_blocking=True).to("cpu", non_blocking=True).tolist() == [0, 1, 2, 3]
    assert all(each.is_pinned() for each in torch.utils.data.DataLoader(x, 2, pin_memory=True))


def test_memory_is_counted_and_runs_out():
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    torch.empty(1000, device="cuda")
    assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (before, before + 4000)
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(1 << 45, device="cuda")


def test_saving_and_copying():
    x, file = cuda(3, 4)[1:], io.BytesIO()
    torch.save(x, file)
    file.seek(0)
    for other in (torch.load(file), copy.deepcopy(x)):
        assert other.is_cuda and torch.equal(other, x) and other.data_ptr() != x.data_ptr()


def test_the_default_device():
    with torch.device("cuda"):
        assert torch.nn.Linear(1, 1)(torch.tensor([1.0])).is_cuda


def test_a_graph_runs_at_each_replay_and_not_as_it_is_captured():
    x, total, graph = torch.ones(2, device="cuda"), torch.zeros(2, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        assert torch.cuda.is_current_stream_capturing()
        out = total.add_(x * 2) + 1
    assert total.tolist() == [0, 0]
    graph.replay()
    x.fill_(5)
    graph.replay()
    assert out.tolist() == [13, 13]
    with pytest.raises(RuntimeError, match="not permitted when stream is capturing"), torch.cuda.graph(graph):
        x.sum().item()


def test_flash_attention_by_name():
    q, k, v = torch.randn(3, 1, 2, 5, 8, device="cuda")
    attend, aten = torch.nn.functional.scaled_dot_product_attention, torch.ops.aten
    causal = aten._scaled_dot_product_flash_attention(q, k, v, is_causal=True)[0]
    torch.testing.assert_close(causal, attend(q, k, v, is_causal=True))
    given = (*(each.transpose(1, 2) for each in (q[:, :, 3:], k, v)), None, None, 2, 5)
    near = aten._flash_attention_forward(*given, 0.0, False, False, window_size_left=1, window_size_right=0)[0]
    band = torch.ones(5, 5, dtype=torch.bool, device="cuda").tril().triu(-1)
    torch.testing.assert_close(near.transpose(1, 2), attend(q, k, v, band)[:, :, 3:])
    with pytest.raises(NotImplementedError, match="without dropout"):
        aten._flash_attention_forward(*given, 0.5, False, False)


def test_operators_that_choose_a_gpus_own_code():
    assert torch.equal(torch.kaiser_window(5, device="cuda").cpu(), torch.kaiser_window(5))
    scores, targets, lengths = torch.randn(6, 2, 4).log_softmax(2), torch.ones(2, 2).long(), torch.tensor([2, 2])
    losses = [
        torch.nn.functional.ctc_loss(scores.to(each), targets.to(each), 3 * lengths, lengths)
        for each in ("cpu", "cuda")
    ]
    assert losses[0].item() == losses[1].item()


def test_a_graphed_module_trains():
    layer, x = torch.nn.Linear(3, 2).cuda(), cuda(4, 3)
    expected = torch.autograd.grad(layer(x).square().sum(), layer.weight)
    torch.cuda.make_graphed_callables(layer, (cuda(4, 3),))(x).square().sum().backward()
    torch.testing.assert_close(layer.weight.grad, expected[0])


def test_a_backward_pass_on_another_thread():
    x = cuda(3, requires_grad=True)
    (thread := threading.Thread(target=lambda: (2 * x).sum().backward())).start()
    thread.join()
    assert x.grad.tolist() == [2, 2, 2]


def test_a_subprocess_has_the_gpu_too():
    program = "import torch; print(torch.ones(1).cuda().device)"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "cuda:0\n"


@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
def test_torch_compile_gives_triton_kernels(mode):
    pytest.importorskip("triton")
    x, w = cuda(5, 40, requires_grad=True), cuda(40, 40)

    def f(x):
        return F.gelu(F.layer_norm(x @ w, [40]))

    outs = [each(x) for each in (f, torch.compile(f, mode=mode))]
    torch.testing.assert_close(*outs)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), x) for each in outs), atol=1e-4, rtol=1e-4)
