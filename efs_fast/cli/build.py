"""`efs build`."""

from efs_fast.cli.options import Backend, Json, Quiet, with_flags
from efs_fast.cli.output import print_json, print_table, reporting


@with_flags
def build(backend: Backend, as_json: Json = False, quiet: Quiet = False) -> None:
    """Download, export, build and check everything now, so that no later run has to."""
    with reporting() as messages:
        selector = backend.selector(quiet)
        selector.warm_up()
        models = selector.pipeline.require_models()
        loaded = models.loaded
        messages.warn(models.warnings)
        columns = ["model", "engine", "precision", "device"]
        rows = [
            (name, graph.engine, graph.precision, selector.config.device) for name, graph in loaded.items()
        ]
        if as_json:
            print_json([dict(zip(columns, row, strict=True)) for row in rows])
        else:
            print_table(columns, rows, left=columns)
