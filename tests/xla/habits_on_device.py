"""What training scripts do, on the XLA device and on the CPU. test_device.py runs these in a process of their own."""

import copy
import io
import pickle

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn, optim
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from opwright import xla

DEVICE = xla.device()
RUNTIME = torch.get_device_module(DEVICE)


@pytest.fixture(autouse=True)
def seeded_and_native():
    torch.manual_seed(0)
    with xla.fallback_policy("error"):
        yield


def assert_as_on_cpu(habit, **tolerances):
    results = []
    for device in (DEVICE, torch.device("cpu")):
        torch.manual_seed(0)
        results.append(habit(device))
    assert_close(*results, check_device=False, **tolerances)


def network():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8, affine=False), nn.Tanh(), nn.Linear(8, 4))


def plain_network():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))


def loss_of(model, device):
    return (model(torch.randn(6, 4).to(device)) - 1).square().mean()


def train(model, optimizer, device, steps=3, after=lambda: None):
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of(model, device).backward()
        optimizer.step()
        after()
        xla.sync()
    return model.state_dict()


def tiny_gpt2():
    config = transformers.GPT2Config(vocab_size=20, n_positions=8, n_embd=8, n_layer=2, n_head=2, use_cache=False)
    config.bos_token_id = config.eos_token_id = 0
    return transformers.GPT2LMHeadModel(config)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_tied_model_with_dropout_has_the_same_gradients_under_checkpointing(reentrant):
    model, tokens = tiny_gpt2().to(DEVICE).train(), torch.randint(20, (2, 8)).to(DEVICE)
    assert model.lm_head.weight is model.transformer.wte.weight

    def gradients(seed):
        model.zero_grad()
        torch.manual_seed(seed)
        model(tokens, labels=tokens).loss.backward()
        return [each.grad.cpu() for each in model.parameters()], RUNTIME.get_rng_state()

    with xla.fallback_policy("warn"):
        plain, other = gradients(1), gradients(2)
        model.gradient_checkpointing_enable({"use_reentrant": reentrant})
        assert_close(gradients(1), plain)
    assert not torch.allclose(plain[0][0], other[0][0], atol=1e-4)


@pytest.mark.parametrize("compiled", [False, True])
def test_checkpointing_repeats_the_mask(compiled):
    def f(x):
        return checkpoint(lambda x: F.dropout(x, 0.5) * x, x, use_reentrant=False)

    x = torch.ones(256, device=DEVICE, requires_grad=True)
    y = (torch.compile(f, backend="opwright_xla") if compiled else f)(x)
    y.sum().backward()
    assert 0 < y.count_nonzero() < 256 and torch.equal(x.grad, 2 * y)


def test_random_state_is_saved_and_restored():
    state, on_host = RUNTIME.get_rng_state(), torch.get_rng_state()
    with torch.random.fork_rng(device_type=DEVICE.type):
        forked = torch.rand(4, device=DEVICE)
    first, second = torch.rand(4, device=DEVICE), torch.rand(4, device=DEVICE)
    RUNTIME.set_rng_state(state)
    assert forked.tolist() == first.tolist() == torch.rand(4, device=DEVICE).tolist() != second.tolist()
    assert torch.equal(on_host, torch.get_rng_state())


DRAWS = {
    "randn": lambda g: torch.randn(50, device=DEVICE, generator=g),
    "rand": lambda g: torch.rand(50, device=DEVICE, generator=g),
    "randint": lambda g: torch.randint(9, (50,), device=DEVICE, generator=g),
    "randperm": lambda g: torch.randperm(50, device=DEVICE, generator=g),
    "normal_": lambda g: nn.init.normal_(torch.empty(50, device=DEVICE), 1.0, 0.5, generator=g),
    "uniform_": lambda g: torch.empty(50, device=DEVICE).uniform_(generator=g),
    "bernoulli": lambda g: torch.full((50,), 0.5, device=DEVICE).bernoulli(generator=g),
    "multinomial": lambda g: torch.ones(50, 9, device=DEVICE).multinomial(1, generator=g),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_generator_of_the_device(name):
    generator, draw, shared = torch.Generator(DEVICE).manual_seed(3), DRAWS[name], RUNTIME.get_rng_state()
    saved = pickle.dumps(generator)
    with xla.fallback_policy("warn" if name in ("multinomial", "randint", "randperm") else "error"):
        first, second = draw(generator).tolist(), draw(generator).tolist()
        assert first == draw(pickle.loads(saved)).tolist() != second
    assert generator.device == DEVICE and torch.equal(shared, RUNTIME.get_rng_state())


def test_generators_of_the_host_are_as_they_were():
    assert type(torch.Generator()) is type(torch.default_generator) is type(torch.Generator(device="cpu"))
    assert pickle.loads(pickle.dumps(torch.Generator().manual_seed(5))).initial_seed() == 5
    assert all(isinstance(each, torch.Generator) for each in (torch.default_generator, torch.Generator(DEVICE)))


def test_parameters_keep_their_identity_there_and_back():
    def habit(device):
        model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
        model[2].weight = model[0].weight
        before, optimizer = list(model.parameters()), optim.SGD(model.parameters(), 0.1)
        loss_of(model, "cpu").backward()
        model.to(device)
        assert before[0].device == before[0].grad.device == device
        train(model, optimizer, device)
        model.cpu()
        assert all(a is b for a, b in zip(before, model.parameters(), strict=True))
        return train(model, optimizer, "cpu")

    assert_as_on_cpu(habit)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("compiled", [False, True])
def test_autocast_casts_what_the_cpu_does(dtype, compiled):
    def habit(device):
        model, x = nn.Sequential(nn.Conv1d(2, 4, 1), nn.Linear(3, 4)).to(device), torch.randn(2, 2, 3).to(device)

        def f(x):
            y = model(x)
            attended = F.scaled_dot_product_attention(y, y.float(), y)
            return y, attended, torch.cat([y, y.float()]), x.double() @ x.double().mT, F.mse_loss(y, attended)

        with torch.autocast(device.type, dtype):
            results = (torch.compile(f, backend="opwright_xla") if compiled and device == DEVICE else f)(x)
            with torch.autocast(device.type, enabled=False):
                plain = model(x)
        assert results[0].dtype == dtype
        results[-1].backward()
        return results, plain, [each.grad for each in model.parameters()]

    assert_as_on_cpu(habit, atol=8 * torch.finfo(dtype).eps, rtol=0)


OPTIMIZERS = {
    "adamw": lambda p, **more: optim.AdamW(p, 0.01, weight_decay=0.1, **more),
    "adam": lambda p, **more: optim.Adam(p, 0.01, weight_decay=0.1, amsgrad=True, maximize=True, **more),
    "tensor_lr": lambda p, **more: optim.Adam(p, torch.tensor(0.01), **more),
    "sgd": lambda p, **more: optim.SGD(p, 0.1, momentum=0.9, nesterov=True, weight_decay=0.1, **more),
    "damped": lambda p, **more: optim.SGD(p, 0.1, momentum=0.9, dampening=0.5, **more),
    "adagrad": lambda p, **more: optim.Adagrad(p, 0.1, lr_decay=0.1, weight_decay=0.1, **more),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_fused_optimizers(name):
    def habit(device):
        model = plain_network().to(device)
        return train(model, OPTIMIZERS[name](model.parameters(), fused=True), device)

    assert_as_on_cpu(habit)


@pytest.mark.parametrize("way", [{}, {"foreach": True}, {"fused": True}])
def test_a_scheduler_does_not_compile_each_step(way):
    def habit(device):
        model = plain_network().to(device)
        optimizer = OPTIMIZERS["adamw"](model.parameters(), **way)
        scheduler = optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=20)
        train(model, optimizer, device, 4, scheduler.step)
        xla.clear_metrics()
        trained = train(model, optimizer, device, 4, scheduler.step)
        assert not xla._metrics.events("compiles")
        return trained

    assert_as_on_cpu(habit)


@pytest.mark.parametrize("fused", [False, True])
def test_a_scaler_skips_the_step_that_overflows(fused):
    def habit(device):
        model, scales = plain_network().to(device), []
        optimizer = optim.AdamW(model.parameters(), fused=fused)
        scaler = torch.amp.GradScaler(device.type, init_scale=8.0, growth_interval=2)
        for factor in (1, 1, torch.inf, 1):
            optimizer.zero_grad()
            scaler.scale(loss_of(model, device) * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            scales.append(scaler.get_scale())
        assert scales == [8, 16, 8, 8]
        return model.state_dict()

    assert_as_on_cpu(habit)


def test_accumulation_and_clipping():
    def habit(device):
        model = plain_network().to(device)
        for _ in range(3):
            (loss_of(model, device) / 3).backward()
            xla.sync()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.1, error_if_nonfinite=True)
        nn.utils.clip_grad_value_(model.parameters(), 0.02)
        gradients = [each.grad.clone() for each in model.parameters()]
        model.zero_grad(set_to_none=False)
        return norm, gradients, [each.grad for each in model.parameters()]

    assert_as_on_cpu(habit)


def test_averaged_copies():
    def habit(device):
        model = network().to(device)
        by_hand = copy.deepcopy(model).requires_grad_(False)
        averaged = optim.swa_utils.AveragedModel(model, multi_avg_fn=optim.swa_utils.get_ema_multi_avg_fn(0.9))
        mean = optim.swa_utils.AveragedModel(model)

        def update():
            averaged.update_parameters(model)
            mean.update_parameters(model)
            for old, new in zip(by_hand.parameters(), model.parameters(), strict=True):
                old.data.mul_(0.9).add_(new.data, alpha=0.1)

        train(model, optim.SGD(model.parameters(), 0.1), device, after=update)
        return [each.state_dict() for each in (model, by_hand, averaged, mean)]

    assert_as_on_cpu(habit)


def test_hooks_that_were_set_before_the_move():
    def habit(device):
        model, seen = plain_network(), []
        model[0].register_forward_hook(lambda module, args, out: out * 2)
        model[2].register_full_backward_hook(lambda module, inputs, outputs: seen.append(inputs[0]))
        model[0].weight.register_hook(lambda grad: grad.clamp(-0.01, 0.01))
        model[2].bias.register_post_accumulate_grad_hook(lambda bias: seen.append(bias.grad.clone()))
        trained = train(model.to(device), optim.SGD(model.parameters(), 0.1), device, 2)
        assert len(seen) == 4
        return trained, seen

    assert_as_on_cpu(habit)


def test_frozen_shared_and_reparametrized_layers():
    def habit(device):
        shared, frozen = nn.Linear(4, 4), nn.Linear(4, 4).requires_grad_(False)
        normed = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
        spectral = nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4))
        model = nn.Sequential(shared, frozen, nn.BatchNorm1d(4).eval(), shared, normed, spectral).to(device)
        with xla.fallback_policy("warn"):
            trained = train(model, optim.SGD(model.parameters(), 0.1), device)
        assert frozen.weight.grad is None
        return trained

    assert_as_on_cpu(habit)


@pytest.mark.parametrize("place", [None, "cpu", DEVICE])
@pytest.mark.parametrize("fused", [False, True])
def test_a_resumed_run_is_the_unbroken_one(place, fused):
    def fresh():
        model = nn.Sequential(plain_network(), nn.Dropout()).to(DEVICE)
        optimizer = optim.AdamW(model.parameters(), fused=fused)
        return model, optimizer, optim.lr_scheduler.StepLR(optimizer, 1, 0.9)

    model, optimizer, scheduler = parts = fresh()
    train(model, optimizer, DEVICE, 2, scheduler.step)
    torch.save(
        [[each.state_dict() for each in parts], torch.get_rng_state(), RUNTIME.get_rng_state()], file := io.BytesIO()
    )
    unbroken = train(model, optimizer, DEVICE, 2, scheduler.step)

    model, optimizer, scheduler = parts = fresh()
    states, on_host, on_device = torch.load(io.BytesIO(file.getvalue()), map_location=place)
    for part, state in zip(parts, states, strict=True):
        part.load_state_dict(state)
    torch.set_rng_state(on_host.cpu())
    RUNTIME.set_rng_state(on_device)
    assert_close(train(model, optimizer, DEVICE, 2, scheduler.step), unbroken)


def test_state_that_was_left_on_the_host_is_named():
    model = plain_network()
    optimizer = optim.Adam(model.parameters())
    train(model, optimizer, "cpu", 1)
    with pytest.raises(RuntimeError, match="Expected all tensors to be on the same device"):
        train(model.to(DEVICE), optimizer, DEVICE, 1)


def test_a_loaded_t5_switches_modes_and_trains(tmp_path):
    config = transformers.T5Config(
        vocab_size=20, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2, dropout_rate=0.0, decoder_start_token_id=0
    )
    transformers.T5ForConditionalGeneration(config).save_pretrained(tmp_path)

    def habit(device):
        model = transformers.T5ForConditionalGeneration.from_pretrained(tmp_path).to(device).eval().train()
        tokens = torch.randint(20, (2, 5)).to(device)
        model(tokens, labels=tokens).loss.backward()
        return {name: each.grad for name, each in model.named_parameters()}

    with xla.fallback_policy("warn"):
        assert_as_on_cpu(habit, atol=1e-4, rtol=1e-4)
