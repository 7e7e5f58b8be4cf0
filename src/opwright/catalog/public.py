"""Every family of public operators, gathered."""

from dataclasses import replace

from opwright.catalog import by_name, declared_under, families

#: By the draw that is their number of terms: the operators that count or sum, as far as a miscount would show in the
#: result. A logarithm, as in logsumexp, hides one.
_ACCUMULATING = {
    "x": "sum mean nansum nanmean var std var_mean std_mean count_nonzero cumsum softmax masked.sum masked.mean "
    "masked.var linalg.vector_norm linalg.vecdot dist normalize cosine_similarity layer_norm rms_norm "
    "mse_loss l1_loss smooth_l1_loss kl_div binary_cross_entropy histc histogram bincount",
    "k": "dot mv mm bmm cdist",
    "count": "index_add scatter_add scatter_reduce index_reduce",
    "length": "nll_loss segment_reduce",
    "members": "group_norm embedding_bag",
    "width": "instance_norm adaptive_avg_pool1d adaptive_avg_pool2d",
    "features": "multi_margin_loss",
    "observations": "cov",
    "y": "trapezoid",
}
_ALONG = {name: draw for draw, names in _ACCUMULATING.items() for name in names.split()}

PUBLIC = {name: replace(op, accumulates=_ALONG.get(name, "")) for name, op in by_name(declared_under(families)).items()}
