"""Judging operators that come with inputs but with no declared meaning."""

import re
from collections.abc import Sequence
from dataclasses import replace

import torch

from opwright.core.cause import Cause
from opwright.core.verdict import Verdict
from opwright.judge.arrays import to_array
from opwright.judge.base import Judge, Leading, same_form, uninitialised
from opwright.judge.bound import close
from opwright.judge.exact import exact
from opwright.judge.oracle import Arrays, Oracle

_UNINITIALISED = re.compile(r"empty")
#: Later outputs are indices that may break ties either way, or bookkeeping for a backward kernel.
_FIRST_OUTPUT = re.compile(
    r"\b(sort|topk|kthvalue|max|min|median|nanmedian|cummax|cummin)\b|max_pool|embedding_bag|_attention|batch_norm"
)
#: Their answers are made of the dtype's own limits or spacing.
_OF_THE_DTYPE = re.compile(r"nan_to_num|nextafter")
#: Signs, phases, pivots, orders or ties are free.
_NOT_UNIQUE = re.compile(r"svd(?!vals)|eig(?!valsh)|pca|qr|(\b|_)(lu|ldl|mode|argsort|unique|lstsq)(\b|_)|unpool")


class _Random(Judge):
    random = True
    self_sufficient = True

    def verdict(self, oracle: Oracle, outputs: Sequence[torch.Tensor]) -> Verdict:
        form = same_form(outputs, oracle.eager, oracle.labels)
        return (
            form
            if form.failed
            else Verdict(
                "inconclusive",
                Cause("undeclared_distribution", "the call is random, and its distribution is not declared"),
            )
        )


class _NotUnique(Judge):
    def verdict(self, oracle: Oracle, outputs: Sequence[torch.Tensor]) -> Verdict:
        form, verdict = same_form(outputs, oracle.eager, oracle.labels), close.verdict(oracle, outputs)
        if verdict.failed and not form.failed:
            return Verdict("inconclusive", Cause("not_unique", "it differs, but more than one answer may be right"))
        return verdict


class _Close(Judge):
    def compare(self, oracle: Oracle, outputs: Arrays) -> Verdict:
        return close.compare(replace(oracle, may_compute_narrow=True), outputs)


class _AsEager(Judge):
    def compare(self, oracle: Oracle, outputs: Arrays) -> Verdict:
        if oracle.judging_eager:
            return Verdict(
                "inconclusive",
                Cause("depends_on_dtype", "its meaning depends on the dtype, so float64 is no reference"),
            )
        return exact.compare(replace(oracle, known_truth=[to_array(each) for each in oracle.eager]), outputs)


def judge_for(name: str, *, random: bool) -> Judge:
    if random:
        return _Random()
    if _UNINITIALISED.search(name):
        return uninitialised
    if _NOT_UNIQUE.search(name):
        return _NotUnique()
    if _OF_THE_DTYPE.search(name):
        return _AsEager()
    return Leading(close) if _FIRST_OUTPUT.search(name) and "backward" not in name else _Close()
