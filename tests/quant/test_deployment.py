"""A quantized model under torch.compile, torch.export and ONNX, and one from Hugging Face."""

import onnx
import onnxruntime
import pytest
import torch
import transformers
from quant.nets import Net, PreActivation, decibels, randn
from quant.test_accuracy import BATCHES, X, with_wide_rows
from torch import nn
from torch.export import Dim

from opwright import quant


def tokens(count, length, seed=0):
    return torch.randint(1, 50, (count, length), generator=torch.manual_seed(seed))


@pytest.fixture(scope="module")
def encoder():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=50, **sizes)).eval()
    batch = {"input_ids": tokens(4, 6), "token_type_ids": tokens(4, 6) % 2}
    return model, quant.quantize(model, [batch]), batch


@pytest.fixture(scope="module")
def decoder():
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=50, n_embd=16, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
    model = transformers.GPT2LMHeadModel(config).eval()
    return model, quant.quantize(model, [tokens(8, 12, seed) for seed in range(2)])


def test_keywords_that_a_model_takes_through_kwargs():
    class Open(nn.Linear):
        def forward(self, x, **others):
            return super().forward(x + others["shift"])

    model = Open(24, 3).eval()
    q = quant.quantize(model, [{"shift": x / 2, "x": x} for x in BATCHES])
    assert decibels(q(X, shift=X / 2), model(X, shift=X / 2)) > 25


def test_it_compiles_and_exports_with_a_hugging_face_output(encoder):
    model, q, batch = encoder
    assert q.config.hidden_size == 16 and decibels(q(**batch).pooler_output, model(**batch).pooler_output) > 20
    for other in (torch.compile(q, fullgraph=True, backend="aot_eager"), torch.export.export(q, (), batch).module()):
        out = other(**batch)
        torch.testing.assert_close((out.last_hidden_state, out[1]), q(**batch)[:])
    with pytest.raises(quant.QuantizationError, match="cannot generate: it is not a Hugging Face language model"):
        q.generate(batch["input_ids"])


def test_under_a_compiler_new_weights_are_packed_anew():
    first, second = (quant.quantize(nn.Linear(24, 5).eval(), BATCHES) for _ in range(2))
    compiled = torch.compile(first, fullgraph=True, backend="eager")
    assert torch.equal(compiled(X), first(X))
    first.load_state_dict(second.state_dict())
    assert torch.equal(compiled(X), second(X))


def test_a_language_model_generates_with_its_cache_and_from_its_file(decoder, tmp_path):
    model, q = decoder
    prompt, mask = tokens(2, 5, seed=7), torch.tensor([[1] * 5, [0, 0, 1, 1, 1]])
    assert decibels(q(prompt).logits, model(prompt).logits) > 20
    options = {"attention_mask": mask, "max_new_tokens": 6, "min_new_tokens": 6, "pad_token_id": 0}
    cached = q.generate(prompt, **options, return_dict_in_generate=True, output_logits=True)
    positions = (torch.cat([mask, torch.ones(2, 6).long()], 1).cumsum(1) - 1).clamp(min=0)
    whole = model(
        cached.sequences,
        attention_mask=(positions + torch.tensor([[1], [0]]) > 0) | (torch.arange(11) == 2),
        position_ids=positions,
    )
    assert decibels(torch.stack(cached.logits, 1), whole.logits[:, 4:-1]) > 20
    quant.save(q, tmp_path / "model")
    loaded = quant.load(tmp_path / "model")
    assert torch.equal(loaded.generate(prompt, **options), cached.sequences) and loaded.config.n_layer == 2
    assert q.generate(prompt, num_beams=2, **options).shape == (2, 11)


def test_each_step_after_the_first_takes_one_token(decoder):
    _, q = decoder
    lengths = []
    with q.register_forward_hook(lambda module, inputs, out: lengths.append(out.logits.shape[1])):
        q.generate(tokens(1, 5), max_new_tokens=3, min_new_tokens=3, pad_token_id=0)
    assert lengths == [5, 1, 1] and [layer.op for layer in quant.report(q).layers].count("gelu") == 2


def as_onnx(q, x, folder):
    """The answer of onnxruntime on another batch size, and the operators that it has made of the file."""
    torch.onnx.export(q, (x[:2],), folder / "q.onnx", dynamo=True, dynamic_shapes=(({0: Dim.AUTO},),), verbose=False)
    onnx.checker.check_model(model := onnx.load(folder / "q.onnx"))
    assert {node.domain for node in model.graph.node} == {""}
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    session = onnxruntime.InferenceSession(folder / "q.onnx", options)
    (answer,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    return torch.from_numpy(answer), {node.op_type for node in onnx.load(folder / "optimised.onnx").graph.node}


def test_onnxruntime_runs_the_export_with_int8_kernels_the_batch_norm_included(tmp_path):
    model = Net(
        lambda m, x: m.net(nn.functional.max_pool2d(m.first(x), 2)), first=nn.Conv2d(1, 1, 1), net=PreActivation()
    )
    x = randn(8, 1, 16, 16)
    q = quant.quantize(model, [x], keep_accuracy=False)
    answer, operators = as_onnx(q, x, tmp_path)
    assert decibels(answer, q(x)) > 30 and {"QLinearConv", "QLinearAdd"} <= operators
    assert not operators & {"Conv", "FusedConv", "BatchNormalization", "Gemm", "MatMul"}


def test_a_layer_that_is_quantized_by_rows_exports_too(tmp_path):
    q = quant.quantize(with_wide_rows(), BATCHES)
    answer, operators = as_onnx(q, X, tmp_path)
    assert decibels(answer, q(X)) > 40 and "MatMulInteger" in operators
