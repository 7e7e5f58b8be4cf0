"""Hugging Face models as people load and use them, each beside its float original."""

import copy
import logging
import pickle

import pytest
import tokenizers
import torch
import transformers
from quant.nets import Net, decibels, randn
from quant.test_deployment import tokens
from torch import nn

from opwright import quant

SPECIAL = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
LAYERS = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
}
SEQ2SEQ = {"vocab_size": 50, "d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "decoder_start_token_id": 1}
SEQ2SEQ |= {f"{side}_{size}": 4 for side in ("encoder", "decoder") for size in ("attention_heads", "ffn_dim")} | SPECIAL


def built(kind, **options):
    torch.manual_seed(0)
    return kind(kind.config_class(**options)).eval()


@pytest.fixture(scope="module")
def tokenizer():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{k}": k for k in range(50)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="w0", mask_token="w3")


@pytest.fixture(scope="module")
def llama():
    """It is given in bfloat16, and calibrated on batches of one length."""
    model = built(transformers.LlamaForCausalLM, **LAYERS, **SPECIAL, num_key_value_heads=2).bfloat16()
    q = quant.quantize(model, [tokens(8, 12, seed) for seed in range(2)])
    assert model.dtype == torch.bfloat16
    return model.float(), q


@pytest.fixture(scope="module")
def t5():
    sizes = {"vocab_size": 50, "d_model": 16, "d_kv": 4, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    model = built(transformers.T5ForConditionalGeneration, **sizes, decoder_start_token_id=0)
    batches = [{"input_ids": tokens(4, 4)}, {"input_ids": tokens(4, 9, 1), "labels": tokens(4, 7, 2)}]
    return model, quant.quantize(model, batches)


def test_a_token_that_calibration_never_saw_overflows_no_grid():
    model = Net(lambda m, x: m.head(m.table(x)), table=nn.Embedding(51, 24), head=nn.Linear(24, 24))
    model.table.weight.data[50] *= 100
    batches, rare = [tokens(8, 12, seed) for seed in range(2)], torch.tensor([[50, 3]])
    plain, kept = (quant.quantize(model, batches, keep_accuracy=keep) for keep in (False, True))
    assert decibels(plain(rare), model(rare)) < 3 and decibels(kept(rare), model(rare)) > 30
    assert "a token that calibration never saw" in quant.report(kept)


def test_a_table_of_positions_is_no_vocabulary():
    def forward(m, x):
        return m.head(x + m.table(torch.arange(x.shape[1])))

    q = quant.quantize(Net(forward, table=nn.Embedding(9, 24), head=nn.Linear(24, 24)), [randn(8, 5, 24)])
    assert "never saw" not in quant.report(q)


@pytest.mark.parametrize("length", [1, 2, 3, 30])
def test_a_half_checkpoint_answers_prompts_of_any_length(llama, length):
    model, q = llama
    options = {"max_new_tokens": 3, "min_new_tokens": 3, "return_dict_in_generate": True, "output_logits": True}
    cached = q.generate(tokens(2, length), **options)
    assert decibels(torch.stack(cached.logits, 1), model(cached.sequences).logits[:, length - 1 : -1]) > 25


def test_the_report_of_a_language_model_is_in_tokens_and_perplexity(llama):
    (model, q), held_out = llama, tokens(8, 12, 1)[:4]
    report, truth, answer = quant.report(q), model(held_out).logits, q(held_out).logits
    divergence = torch.distributions.kl_divergence(
        *(torch.distributions.Categorical(logits=x) for x in (truth, answer))
    )
    assert report.perplexity_ratio == pytest.approx(divergence.mean().exp().item(), abs=1e-5)
    assert report.same_token > 0.9 and f"the next token is float32's {report.same_token:.1%}" in report


def test_a_language_model_is_held_to_its_perplexity():
    """Sharp predictions make an error count that is small in decibels."""
    model = built(transformers.GPT2LMHeadModel, vocab_size=50, n_embd=16, n_layer=1, n_head=2, **SPECIAL)
    model.transformer.ln_f.weight.data *= 20000
    model.transformer.wpe.weight.data *= 30
    prepared = quant.prepare(model, tokens(4, 64))
    prepared(tokens(4, 64))
    plain, kept = (quant.report(quant.convert(prepared, keep_accuracy=keep)) for keep in (False, True))
    assert plain.agreement > 20 and plain.perplexity_ratio > 1.05 > kept.perplexity_ratio


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_inputs_give_half_outputs(dtype, tmp_path):
    model, x = nn.Sequential(nn.Linear(24, 24), nn.ReLU(), nn.Linear(24, 9)).eval().to(dtype), randn(32, 24).to(dtype)
    quant.save(quant.quantize(model, [x]), tmp_path / "model")
    q = quant.load(tmp_path / "model")
    assert all(layer.int8 for layer in quant.report(q).layers)
    assert q(x).dtype == dtype and q(x.float()).dtype == torch.float32 and decibels(q(x).float(), model(x).float()) > 25


def test_a_length_is_free_only_where_the_model_allows():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    q, longer = quant.quantize(layer, [(randn(4, 8, 8), randn(8, 8))]), (randn(2, 11, 8), randn(11, 11))
    assert decibels(q(*longer), layer(*longer)) > 25
    flat = quant.quantize(nn.Sequential(nn.Flatten(), nn.Linear(48, 3)).eval(), [randn(4, 6, 8)])
    branching = Net(lambda m, x: m.head(x) if x.shape[1] < 10 else -m.head(x), head=nn.Linear(8, 3))
    for fixed in (flat, quant.quantize(branching, [randn(4, 6, 8)])):
        with pytest.raises(quant.QuantizationError, match="was captured for"):
            fixed(longer[0])
    even = Net(lambda m, x: m.head(x) if x.shape[1] % 2 == 0 else -m.head(x), head=nn.Linear(8, 3))
    q = quant.quantize(even, [randn(4, 6, 8)])
    assert decibels(q(longer[0][:, :10]), even(longer[0][:, :10])) > 20
    with pytest.raises(quant.QuantizationError, match="breaks an assumption"):
        q(longer[0])


def test_a_model_whose_result_would_hold_a_cache():
    model = built(transformers.GPT2Model, vocab_size=50, n_embd=16, n_layer=1, n_head=2, **SPECIAL)
    q, other = quant.quantize(model, [tokens(4, 6)]), tokens(1, 9)
    assert decibels(q(other).last_hidden_state, model(other).last_hidden_state) > 25


@pytest.mark.parametrize("beams", [1, 3])
def test_an_encoder_decoder_generates_from_its_file(t5, beams, tmp_path):
    model, q = t5
    asked = {"input_ids": tokens(2, 5, 7), "attention_mask": torch.tensor([[1] * 5, [1, 1, 1, 0, 0]])}
    options = {"max_new_tokens": 4, "min_new_tokens": 4, "num_beams": beams}
    cached = q.generate(**asked, **options, return_dict_in_generate=True, output_logits=True)
    whole = [each(**asked, decoder_input_ids=cached.sequences).logits for each in (q, model)]
    assert decibels(*whole) > 20
    if beams == 1:
        assert decibels(torch.stack(cached.logits, 1), whole[0][:, :-1]) > 35
    quant.save(q, tmp_path / "model")
    for other in (quant.load(tmp_path / "model"), copy.deepcopy(q), pickle.loads(pickle.dumps(q))):
        assert torch.equal(other.generate(**asked, **options), cached.sequences)
    assert torch.equal(q.generate(**asked, **options, use_cache=False), cached.sequences)


def test_the_encoder_and_what_is_made_of_it_run_once(t5):
    def products(count):
        with torch.profiler.profile() as profile:
            t5[1].generate(tokens(1, 5), max_new_tokens=count, min_new_tokens=count)
        return sum("quantized_linear" in event.name for event in profile.events())

    # The encoder has 6, and the decoder 2 for the encoder's result and 9 for each token.
    assert (products(1), products(3)) == (6 + 2 + 9, 6 + 2 + 27)


def test_the_float_encoders_result_is_refused(t5):
    model, q = t5
    with pytest.raises(quant.QuantizationError, match="runs its own encoder"):
        q.generate(encoder_outputs=model.get_encoder()(tokens(1, 5)), max_new_tokens=2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bart", "whisper"])
def test_other_encoder_decoders(name):
    if name == "bart":
        model, batch = built(transformers.BartForConditionalGeneration, **SEQ2SEQ), {"input_ids": tokens(3, 8)}
        model.generation_config.forced_eos_token_id = None
    else:
        sizes = {"num_mel_bins": 4, "max_source_positions": 6, "begin_suppress_tokens": None}
        model = built(transformers.WhisperForConditionalGeneration, **SEQ2SEQ, **sizes)
        batch = {"input_features": randn(3, 4, 12)}
    q = quant.quantize(model, [batch])
    cached = q.generate(**batch, max_new_tokens=4, min_new_tokens=4, return_dict_in_generate=True, output_logits=True)
    truth = model(**batch, decoder_input_ids=cached.sequences).logits[:, :-1]
    assert decibels(torch.stack(cached.logits, 1), truth) > 20


@pytest.fixture
def logged(caplog):
    logger = logging.getLogger("transformers")
    logger.addHandler(caplog.handler)
    yield caplog
    logger.removeHandler(caplog.handler)


def test_a_pipeline_generates_with_it(llama, tokenizer, logged):
    _, q = llama
    (answer,) = transformers.pipeline("text-generation", model=q, tokenizer=tokenizer)(
        "w5 w6", max_new_tokens=3, do_sample=False, return_tensors=True
    )
    assert answer["generated_token_ids"] == q.generate(torch.tensor([[5, 6]]), max_new_tokens=3)[0].tolist()
    assert "not supported" not in logged.text


@pytest.mark.parametrize(
    ("task", "kind", "read"),
    [
        ("text-classification", "BertForSequenceClassification", lambda answer: answer[0]["score"]),
        ("feature-extraction", "BertModel", lambda answer: answer[0]),
        ("fill-mask", "BertForMaskedLM", lambda answer: answer[0]["score"]),
    ],
)
def test_other_pipelines_take_other_lengths(tokenizer, logged, task, kind, read):
    model = built(getattr(transformers, kind), **LAYERS)
    q = quant.quantize(model, [{"input_ids": tokens(4, 6)}])
    answers = [read(transformers.pipeline(task, model=each, tokenizer=tokenizer)("w5 w3 w9")) for each in (q, model)]
    assert decibels(*map(torch.tensor, answers)) > 25 and "not supported" not in logged.text
    with pytest.raises(quant.QuantizationError, match="captured with the arguments"):
        q(input_ids=tokens(1, 3), attention_mask=torch.tensor([[1, 1, 0]]))


def test_rows_with_a_large_common_part_are_centred():
    shift = 100 * randn(24).sign()
    model = Net(lambda m, x: m.head(m.table(x) + shift), table=nn.Embedding(50, 24), head=nn.Linear(24, 24))
    model.head.bias.data = -model.head.weight.data @ shift
    q, other = quant.quantize(model, [tokens(8, 12)]), tokens(2, 5, 1)
    assert "is centred" in quant.report(q) and decibels(q(other), model(other)) > 30
