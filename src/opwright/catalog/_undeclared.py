"""Judging operators that come with inputs but with no declared meaning."""

import re
from collections.abc import Sequence

import torch

from opwright.core.verdict import Verdict
from opwright.judge.base import Judge, Leading, same_form, uninitialised
from opwright.judge.bound import close
from opwright.judge.oracle import Oracle

_UNINITIALISED = re.compile(r"empty")
#: Later outputs are indices that may break ties either way, or bookkeeping for a backward kernel.
_FIRST_OUTPUT = re.compile(
    r"\b(sort|topk|kthvalue|max|min|median|nanmedian|cummax|cummin)\b|max_pool|embedding_bag|_attention|batch_norm"
)
#: Signs, phases, pivots, orders or ties are free.
_NOT_UNIQUE = re.compile(r"svd(?!vals)|eig(?!valsh)|pca|qr|(\b|_)(lu|ldl|mode|argsort|unique|lstsq)(\b|_)|unpool")


class _Random(Judge):
    random = True
    self_sufficient = True

    def verdict(self, oracle: Oracle, outputs: Sequence[torch.Tensor]) -> Verdict:
        form = same_form(outputs, oracle.eager, oracle.labels)
        return (
            form if form.failed else Verdict("inconclusive", "the call is random, and its distribution is not declared")
        )


class _NotUnique(Judge):
    def verdict(self, oracle: Oracle, outputs: Sequence[torch.Tensor]) -> Verdict:
        form, verdict = same_form(outputs, oracle.eager, oracle.labels), close.verdict(oracle, outputs)
        if verdict.failed and not form.failed:
            return Verdict("inconclusive", "it differs, but more than one answer may be right")
        return verdict


def judge_for(name: str, *, random: bool) -> Judge:
    if random:
        return _Random()
    if _UNINITIALISED.search(name):
        return uninitialised
    if _NOT_UNIQUE.search(name):
        return _NotUnique()
    return Leading(close) if _FIRST_OUTPUT.search(name) and "backward" not in name else close
