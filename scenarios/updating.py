"""Online learning on a saved model, from a manifest's recordings or from a session's."""

from dataclasses import replace

from diagnosis.models.model import Model
from evrig_core.errors import add_error_context
from evrig_core.filesystem import PathLike
from recordings.nameplate import Nameplate
from scenarios.datasets.labelled import read_labelled_manifest
from scenarios.datasets.sessions import SessionEntry
from scenarios.training import read_examples
from scenarios.workers import Progress


def update_model(
    model: Model | PathLike,
    manifest: PathLike,
    *,
    rate_hz: float | None = None,
    nameplate: Nameplate | None = None,
    progress: Progress | None = None,
) -> Model:
    """Apply `Model.partial_fit` to every file of a manifest, in order.

    Parameters
    ----------
    model : Model or path-like
        It is not modified.
    manifest : path-like
        A manifest with a `label` column, a dataset's directory, or a session's output directory.
        A session's recording is labelled by the faults that its event log injects.
    rate_hz, nameplate : optional
        Sample rate [Hz] and nameplate keys, as for `recordings.read_manifest`.
    progress : callable, optional
        Called with the number of files learned and their total.

    Returns
    -------
    Model
        The updated model.

    Raises
    ------
    InputError
        If a file is unreadable, or `Model.partial_fit` rejects it.
    """
    updated = replace(model) if isinstance(model, Model) else Model.load(model)
    updated.check_updatable()
    entries = read_labelled_manifest(manifest, rate_hz=rate_hz, nameplate=nameplate)
    for count, entry in enumerate(entries, 1):
        with add_error_context(entry.path):
            if isinstance(entry, SessionEntry):
                updated.partial_fit(read_examples(updated.card.method, entry))
            else:
                updated.partial_fit(entry.read(), entry.label)
        if progress:
            progress(count, len(entries))
    return updated
