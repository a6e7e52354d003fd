"""Exports each graph to ONNX once for the whole run. An export takes seconds, even for a tiny model."""

import gc

from filelock import FileLock

from efs_engines.export import export_onnx
from efs_fast.base.digests import digest_of


def export_once(store, graph, precision, example, path):
    """Does what `export_onnx` does, with the files in the folder `store` if an earlier test made them."""
    inputs = [(list(tensor.shape), str(tensor.dtype)) for tensor in example]
    folder = store / digest_of([graph.name, graph.key, repr(graph.inputs), precision, inputs, path.name])
    with FileLock(folder.with_suffix(".lock")):  # xdist's workers share the store
        if not folder.exists():
            unfinished = folder.with_suffix(".unfinished")
            unfinished.mkdir(exist_ok=True)
            export_onnx(graph, precision, example, unfinished / path.name)
            unfinished.rename(folder)
            gc.collect()  # the exporter's cycles hold the model, which may be a gigabyte
    for file in folder.iterdir():
        path.with_name(file.name).hardlink_to(file)
