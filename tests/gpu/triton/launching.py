import opwright


def launch(kernel, grid, *args, **kwargs):
    with opwright.watch_kernels() as watched:
        return watched(kernel[grid], *args, **kwargs)
