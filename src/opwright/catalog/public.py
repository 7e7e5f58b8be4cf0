"""Every family of public operators, gathered."""

from dataclasses import replace

from opwright.catalog import by_name, declared_under, families

#: One or two of each kind of kernel that counts or sums. A case above 2**24 elements costs about a second.
_ACCUMULATING = """
    sum mean nansum nanmean var std var_mean logsumexp count_nonzero cumsum logcumsumexp trapezoid sum_to_size
    linalg.vector_norm dist cdist normalize cosine_similarity dot linalg.vecdot mv mm cov
    softmax log_softmax _softmax_backward_data layer_norm rms_norm group_norm batch_norm instance_norm
    adaptive_avg_pool1d adaptive_avg_pool2d mse_loss l1_loss smooth_l1_loss kl_div binary_cross_entropy
    binary_cross_entropy_with_logits nll_loss cross_entropy multi_margin_loss embedding_bag segment_reduce
    histc histogram bincount index_add scatter_add scatter_reduce index_reduce index_put masked.sum masked.mean masked.var
""".split()  # noqa: SIM905

PUBLIC = by_name(replace(op, accumulates=op.name in _ACCUMULATING) for op in by_name(declared_under(families)).values())
