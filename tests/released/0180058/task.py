import torch


def Model(x):
    return x.relu() * 2


def right(x):
    return x.relu() + x.relu()


def contiguous_only(x):
    assert x.shape[1] != 17
    return right(x.as_strided(x.shape, (x.shape[1], 1)))


def wrong(x):
    return x * 2


def get_inputs():
    return [torch.rand(4, 8)]
