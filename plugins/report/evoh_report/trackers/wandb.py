"""The `wandb` tracker."""

import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from evoh import StageFolder, read_text, write_text
from evoh_report.trackers.base import Axis, Tracker


class WeightsAndBiases(Tracker):
    """Logs each stage as a Weights & Biases run, grouped by run folder. It sends figures and config, never episodes.

    `entity` and `mode` default to wandb's own settings, such as WANDB_MODE.
    """

    def __init__(
        self, project: str = "evoh", entity: str | None = None, mode: Literal["online", "offline"] | None = None
    ) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        super().__init__("wandb")
        self._project, self._entity, self._mode = project, entity, mode
        self._folder: Path | None = None
        self._run: Any = None
        self._defined: set[str] = set()

    def send(self, folder: Path, axis: Axis, position: int, values: Mapping[str, float]) -> None:
        if folder != self._folder:
            self.close()
            self._folder, self._run, self._defined = folder, self._start(folder), set()
        for name in values.keys() - self._defined:
            self._run.define_metric(name, step_metric=axis)
            self._defined.add(name)
        # wandb's own step may never go back, and ours does when a run resumes from a checkpoint.
        self._run.log({**values, axis: position})

    def close(self) -> None:
        run, self._folder, self._run = self._run, None, None
        if run:
            run.finish()

    def _start(self, folder: Path) -> Any:
        import wandb

        id_file = folder / "wandb" / "id"
        resumed = id_file.exists()
        if not resumed:
            id_file.parent.mkdir(exist_ok=True)
            write_text(id_file, uuid.uuid4().hex[:12])
        record, whole = StageFolder(folder).record(), Path(os.path.normpath(folder.absolute()))
        alone = (folder / "config.yaml").exists()
        return wandb.init(
            project=self._project,
            entity=self._entity,
            mode=self._mode,
            dir=folder,
            id=read_text(id_file).strip(),
            resume="allow" if resumed else None,
            reinit="create_new",
            name=whole.name if alone else f"{whole.parent.name}/{whole.name}",
            group=whole.name if alone else whole.parent.name,
            job_type=record.stage if record else None,
            config=record.identity if record else None,
            settings=wandb.Settings(console="off", quiet=True, save_code=False, disable_git=True, x_disable_meta=True),
        )
