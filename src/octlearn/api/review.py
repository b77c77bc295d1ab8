"""`review`: serve the page on which predictions are checked and corrected, until it is stopped."""

import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from octlearn.inference.options import validate_unit
from octlearn.labeling.review.predictions import UnitPredictions
from octlearn.labeling.review.retraining import RetrainingJob
from octlearn.labeling.review.routes import build_review_app
from octlearn.labeling.review.session import ReviewSession
from octlearn.labeling.server.auth import TokenAuthenticator
from octlearn.labeling.server.listener import open_listener, serve_page
from octlearn.labeling.storage.label_index import LabelIndex
from octlearn.labeling.storage.sheet_store import SheetStore
from octlearn.model.saved import SavedModel, open_model
from octlearn.scans.loading import Columns, load_scans
from octlearn.utils.paths import StrPath, to_absolute_path


def review(
    model: SavedModel | StrPath,
    data: StrPath,
    out: StrPath,
    *,
    per: str | None = None,
    port: int = 0,
    browser: bool = True,
    pattern: str | None = None,
    columns: Columns = None,
) -> None:
    """Print the review page's address, and serve it until Ctrl+C.

    Args:
        model: A model, its directory, or "starter".
        data: The scans to review. Any labels that they have are not read.
        out: The CSV sheet to write or to continue. Each decision is saved as it is made.
        per: "scan", "volume" or "eye". The default is "eye", or "scan" for a model with no healthy class.
        port: The port on 127.0.0.1. 0 selects a free one.
        browser: Whether to open the page.
        pattern: A naming scheme for the paths, which replaces all inference from them.
        columns: The sheet's header for a role, such as `{"patient": "Hospital No"}`.
    """
    model = open_model(model)
    validate_unit(model, per)
    scans = load_scans(data, pattern, columns, labels=False)
    predictions = UnitPredictions(model, scans, per or ("eye" if model.card.healthy else "scan"))
    with ExitStack() as cleanup:
        listener = cleanup.enter_context(open_listener(port))
        labels = LabelIndex(scans, cleanup.enter_context(closing(SheetStore(to_absolute_path(out)))))
        labels.add_classes(model.classes)
        labels.sync()
        predictions.start()
        cleanup.callback(predictions.stop)
        scratch_directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        options = {"unlabeled": to_absolute_path(data), "pattern": pattern, "columns": columns}
        job = RetrainingJob(labels.store, model, scratch_directory, options)
        cleanup.callback(job.stop)
        authenticator = TokenAuthenticator()
        app = build_review_app(ReviewSession(scans, labels, job, predictions), authenticator, len(predictions.units))
        serve_page(app, listener, authenticator, browser)
        labels.raise_if_unsaved()
