"""Judging operators that come with inputs but with no declared meaning."""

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


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Each name is that of an ATen operator, or of an OpInfo of PyTorch's with underscores for its dots.

_UNINITIALISED = _names("empty empty_like empty_permuted empty_strided new_empty new_empty_strided")
#: Later outputs are indices that may break ties either way, or bookkeeping for a backward kernel.
_FIRST_OUTPUT = _names("""
    sort topk kthvalue max min median nanmedian masked_median cummax cummin
    max_pool1d max_pool2d max_pool3d max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices
    adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d fractional_max_pool2d fractional_max_pool3d
    embedding_bag _embedding_bag _embedding_bag_forward_only
    batch_norm native_batch_norm cudnn_batch_norm miopen_batch_norm _batch_norm_impl_index _batch_norm_no_update
    _batch_norm_with_update _batch_norm_with_update_functional _native_batch_norm_legit
    _native_batch_norm_legit_functional _native_batch_norm_legit_no_training
    scaled_dot_product_attention multi_head_attention_forward _native_multi_head_attention
    _scaled_dot_product_attention_math _scaled_dot_product_cudnn_attention _scaled_dot_product_efficient_attention
    _scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu
    _scaled_dot_product_fused_attention_overrideable _cudnn_attention_forward _efficient_attention_forward
    _flash_attention_forward
""")
#: Their answers are made of the dtype's own limits or spacing.
_OF_THE_DTYPE = _names("nan_to_num nan_to_num_ nextafter nextafter_")
#: Signs, phases, pivots, orders or ties are free.
_NOT_UNIQUE = _names("""
    svd linalg_svd _linalg_svd svd_lowrank pca_lowrank linalg_eig linalg_eigvals _linalg_eigvals
    linalg_eigh _linalg_eigh qr linalg_qr geqrf lu _lu_with_info linalg_lu linalg_lu_factor linalg_lu_factor_ex
    linalg_ldl_factor linalg_ldl_factor_ex linalg_lstsq mode argsort unique _unique _unique2 unique_dim
    max_unpool1d max_unpool2d max_unpool3d
""")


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
    """`name` is spelt as in the tables above. An operator that none of them names is held to `close`."""
    if random:
        return _Random()
    if name in _UNINITIALISED:
        return uninitialised
    if name in _NOT_UNIQUE:
        return _NotUnique()
    if name in _OF_THE_DTYPE:
        return _AsEager()
    return Leading(close) if name in _FIRST_OUTPUT else _Close()
