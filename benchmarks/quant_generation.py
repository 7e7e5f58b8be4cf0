"""opwright.quant with its defaults, on models that generate, beside float32.

python benchmarks/quant_generation.py [chat] [flan] [whisper] [--speech FOLDER]

Each checkpoint is quantized as it loads. The text models calibrate on plain prose, and are then asked questions. FOLDER
holds recordings of English speech, as 16-bit WAV files at 16 kHz. A third of them calibrate, and the others test.
"""

import argparse
import time
import wave
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import torch
import torch.nn.functional as F
import transformers
from _timing import median_seconds, warm_allocator

from opwright import quant

QUESTIONS = [
    "Who painted the Mona Lisa?",
    "Name an animal that lives in the sea.",
    "How do I boil an egg?",
    "Write a haiku about rain.",
    "What is 7 times 8?",
    "Translate to German: The house is small.",
    "Why is the sky blue?",
    "Write a SQL query that counts the rows of a table.",
    "List three planets.",
    "Summarize: The match was called off because of snow, and it will be played next week instead.",
    "Is this review positive or negative? The film was dull and far too long.",
    "¿Cuál es la capital de España?",
    "Suggest a name for a cat.",
    "What does DNA stand for?",
    "Write an email that asks for a day off.",
    "Fix the grammar: she go to school yesterday.",
]


def prose(tokenizer) -> list[dict]:
    """384 tokens of Python's language reference, in two batches."""
    text = " ".join(topics["objects"].split())
    tokens = torch.tensor(tokenizer(text, add_special_tokens=False).input_ids[:384]).view(-1, 64)
    return [{"input_ids": batch} for batch in tokens.split(3)]


def reply_logits(model, asked: dict, sequence: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The logits for each token of the reply in `sequence`, and those tokens."""
    if model.config.is_encoder_decoder:
        return model(**asked, decoder_input_ids=sequence).logits[0, :-1], sequence[0, 1:]
    start = asked["input_ids"].shape[1]
    return model(sequence).logits[0, start - 1 : -1], sequence[0, start:]


def compare(kind, name: str, calibration: list[dict], requests: list[dict]) -> None:
    started = time.perf_counter()
    q = quant.quantize(kind.from_pretrained(name), calibration)
    print(f"\n{name}: quantized in {time.perf_counter() - started:.0f} s", *quant.report(q).splitlines()[:3], sep="\n")
    layers = [layer for layer in quant.report(q).layers if layer.op in ("linear", "convolution")]
    print(f"{sum(layer.int8 for layer in layers)} of {len(layers)} layers are int8")
    models = {"float32": kind.from_pretrained(name, dtype=torch.float32), "int8": q}
    options = {"max_new_tokens": 32, "do_sample": False, "return_dict_in_generate": True}
    replies = {key: [each.generate(**asked, **options).sequences for asked in requests] for key, each in models.items()}
    losses, choices = {}, {}
    for key, model in models.items():
        parts = map(partial(reply_logits, model), requests, replies["float32"])
        logits, tokens = map(torch.cat, zip(*parts, strict=True))
        losses[key], choices[key] = F.cross_entropy(logits, tokens), logits.argmax(1)
    same = sum(map(torch.equal, *replies.values()))
    ratio = (losses["int8"] - losses["float32"]).exp()
    print(
        f"On float32's {len(tokens)} tokens: perplexity {ratio:.3f} times float32's,"
        f" same next token {(choices['int8'] == choices['float32']).float().mean():.1%}."
        f" {same} of {len(requests)} replies are the same"
    )
    for threads in (1, 2):
        torch.set_num_threads(threads)
        calls = {
            key: partial(each.generate, **requests[2], **options, min_new_tokens=32) for key, each in models.items()
        }
        wide, narrow = median_seconds(calls, 5, budget=8).values()
        print(f"{threads} threads, 32 tokens: {wide:.2f} s in float32, {narrow:.2f} s in int8, {wide / narrow:.2f}x")


def chat(_: Path | None) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name := "HuggingFaceTB/SmolLM2-135M-Instruct")
    templated = partial(
        tokenizer.apply_chat_template, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    requests = [dict(templated([{"role": "user", "content": question}])) for question in QUESTIONS]
    compare(transformers.AutoModelForCausalLM, name, prose(tokenizer), requests)


def flan(_: Path | None) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name := "google/flan-t5-small")
    requests = [dict(tokenizer(question, return_tensors="pt")) for question in QUESTIONS]
    compare(transformers.AutoModelForSeq2SeqLM, name, prose(tokenizer), requests)


def whisper(speech: Path | None) -> None:
    if speech is None:
        raise SystemExit("whisper needs --speech")
    extractor, recordings = transformers.AutoFeatureExtractor.from_pretrained(name := "openai/whisper-tiny"), []
    for path in sorted(speech.rglob("*.wav")):
        with wave.open(str(path)) as file:
            samples = torch.frombuffer(bytearray(file.readframes(file.getnframes())), dtype=torch.int16) / 2**15
            recordings.append(dict(extractor(samples.numpy(), sampling_rate=file.getframerate(), return_tensors="pt")))
    tests = [each for k, each in enumerate(recordings) if k % 3]
    compare(transformers.AutoModelForSpeechSeq2Seq, name, recordings[::3], tests)


def main() -> None:
    parts = {"chat": chat, "flan": flan, "whisper": whisper}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--speech", type=Path)
    options = parser.parse_args()
    warm_allocator()
    transformers.logging.set_verbosity_error()
    with torch.no_grad():
        for part in options.parts:
            parts[part](options.speech)


if __name__ == "__main__":
    main()
