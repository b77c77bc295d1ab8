"""`label`: serve the labeling page until it is stopped."""

from collections.abc import Sequence
from contextlib import ExitStack, closing

from octlearn.labeling.sampling.queue import SampleQueue
from octlearn.labeling.server.auth import TokenAuthenticator
from octlearn.labeling.server.listener import open_listener, serve_page
from octlearn.labeling.server.routes import build_app
from octlearn.labeling.server.session import Session
from octlearn.labeling.server.training_job import TrainingJob
from octlearn.labeling.storage.journal import sort_like_earlier_page
from octlearn.labeling.storage.label_index import LabelIndex
from octlearn.labeling.storage.sheet_store import SheetStore
from octlearn.model.saved import SavedModel, open_model
from octlearn.scans.loading import Columns, load_scans
from octlearn.utils.logging import log_info
from octlearn.utils.paths import StrPath, to_absolute_path
from octlearn.utils.seeds import validate_seed
from octlearn.utils.text import format_count


def label(
    data: StrPath,
    out: StrPath,
    *,
    classes: Sequence[str] = (),
    model: SavedModel | StrPath | None = None,
    random: bool = False,
    port: int = 0,
    browser: bool = True,
    pattern: str | None = None,
    columns: Columns = None,
    source: StrPath | None = None,
    backbone: StrPath | None = None,
    steps: int | None = None,
    seed: int = 0,
) -> None:
    """Print the labeling page's address, and serve it until Ctrl+C.

    Args:
        data: The scans to label.
        out: The CSV sheet to write or to continue. Each label is saved as it is made.
        classes: The initial classes. More can be added on the page.
        model: A model whose features select the scans. With `random`, its training scans are left out.
        random: Sample at random by patient, for a test set.
        port: The port on 127.0.0.1. 0 selects a free one.
        browser: Whether to open the page.
        pattern: A naming scheme for the paths, which replaces all inference from them.
        columns: The sheet's header for a role, such as `{"patient": "Hospital No"}`.
        source: As in `train`, for the Train button.
        backbone: As in `train`.
        steps: As in `train`.
        seed: Selects the random order.
    """
    validate_seed(seed)
    model = None if model is None else open_model(model)
    scans, sheet_path = load_scans(data, pattern, columns, labels=False), to_absolute_path(out)
    if model and not classes:
        classes = sort_like_earlier_page(model.classes, [sheet_path.parent, (model.path or sheet_path).parent])
    with ExitStack() as cleanup:
        listener = cleanup.enter_context(open_listener(port))
        labels = LabelIndex(scans, cleanup.enter_context(closing(SheetStore(sheet_path))))
        labels.add_classes(classes)
        labels.sync()
        if labels.annotations:
            count = format_count(len(labels.get_labels()), "labeled scan")
            log_info(f"Continuing from {count} in {sheet_path} and its journal.")
        queue = SampleQueue(scans, random, model, seed)
        cleanup.callback(queue.stop)
        if not random:
            queue.load_features_in_background(list(labels.get_labels()))
        training_job = None
        if not (random and model):
            options = {"pattern": pattern, "columns": columns, "source": source, "backbone": backbone, "steps": steps}
            training_job = TrainingJob(sheet_path, {"unlabeled": to_absolute_path(data), **options})
            cleanup.callback(training_job.stop)

        authenticator = TokenAuthenticator()
        serve_page(
            build_app(Session(scans, labels, queue, training_job, model), authenticator),
            listener,
            authenticator,
            browser,
        )
        labels.raise_if_unsaved()
