"""The `tensorboard` tracker."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evoh_report.trackers.base import Axis, Tracker


class TensorBoard(Tracker):
    """Writes event files into each stage's `tensorboard` folder, for `tensorboard --logdir RUN`."""

    def __init__(self) -> None:
        super().__init__("tensorboard")
        self._writers: dict[Path, Any] = {}

    def send(self, folder: Path, axis: Axis, position: int, values: Mapping[str, float]) -> None:
        # TensorBoard's own writer, since the usual SummaryWriters import torch.
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.compat.proto.summary_pb2 import Summary
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        path = folder / "tensorboard" / f"{axis}s"
        if path not in self._writers:
            self._writers[path] = EventFileWriter(str(path), flush_secs=10)
            # After a resume, this makes TensorBoard drop the steps that are now done again.
            start = Event(wall_time=time.time(), step=position, session_log=SessionLog(status=SessionLog.START))
            self._writers[path].add_event(start)
        summary = Summary(value=[Summary.Value(tag=name, simple_value=value) for name, value in values.items()])
        self._writers[path].add_event(Event(wall_time=time.time(), step=position, summary=summary))

    def close(self) -> None:
        while self._writers:
            self._writers.popitem()[1].close()
