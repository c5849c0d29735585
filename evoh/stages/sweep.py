"""Plays each of a stage's tasks exactly once per repeat, however often the process is killed."""

import asyncio
import itertools
import shutil
from collections.abc import Iterator, Sequence

from evoh.contracts.method import Method
from evoh.display import progress
from evoh.errors import InputError
from evoh.records import Call, Task
from evoh.runtime.job import Job, gather
from evoh.seeds import digest
from evoh.summary import Summary, summarize

Play = tuple[Task, int]


class Sweep:
    """With `batch` set, the method learns between batches, and a snapshot of its memory marks each one as learned."""

    def __init__(self, job: Job, role: str, batch: int | None) -> None:
        self._job, self._role, self._batch = job, role, batch
        self._tasks = job.own_tasks()
        self._plays = [(task, repeat) for repeat in range(job.settings.repeats) for task in self._tasks]
        self._snapshots = job.folder.path / "snapshots"
        self._offsets: dict[tuple[str, int], int] = {}
        self._won = 0
        self._last_error = ""
        for offset, episode in job.folder.episodes.with_offsets():
            if (episode.task_id, episode.repeat) in self._offsets:
                raise InputError(f"{job.folder.episodes.path} has {episode.task_id} twice. Delete one of the lines.")
            self._offsets[episode.task_id, episode.repeat] = offset
            self._won += episode.won

    def run(self) -> Summary:
        job = self._job
        with progress(job.name, len(self._plays), len(self._offsets)) as self._advance:
            job.run(self._learn_in_batches(self._batch) if self._batch else self._play(self._plays, job.method))
        # In task order, so that the file does not depend on which worker finished first.
        job.folder.episodes.rewrite(job.folder.episodes.at(offset) for offset in self._finished(self._plays))
        job.save_memory(job.folder.memory)
        summary = self._summary()
        if not summary.errors:
            shutil.rmtree(self._snapshots, ignore_errors=True)
        return summary

    async def _play(self, plays: Sequence[Play], method: Method) -> None:
        waiting = (play for play in plays if (play[0].id, play[1]) not in self._offsets)

        async def work() -> None:
            for task, repeat in waiting:
                episode = await self._job.play(task, repeat, method=method, role=self._role)
                offset = self._job.log_episode(episode)
                if episode.stop == "error":
                    self._last_error = episode.error
                else:
                    self._offsets[task.id, repeat] = offset
                    self._won += episode.won
                self._advance(1, f"won {self._won} of {len(self._offsets)}")
                await asyncio.sleep(0)

        await gather(work() for _ in range(min(self._job.settings.workers, len(plays))))

    async def _learn_in_batches(self, size: int) -> None:
        job, method = self._job, self._job.method
        batches = [self._plays[start : start + size] for start in range(0, len(self._plays), size)]
        saved = sorted(int(path.name) for path in self._snapshots.glob("[0-9]*"))
        learned = saved[-1] if saved else 0
        # An older snapshot is kept only for a batch with errors, which are retried with the memory they had.
        for number in saved[:-1]:
            if number < len(batches):
                earlier = method.fork()
                earlier.load(self._snapshots / str(number))
                await self._play(batches[number], earlier)
        if saved:
            method.load(self._snapshots / str(learned))
        else:
            job.save_memory(self._snapshots / "0")
        job.rewind(learned)
        for number in range(learned, len(batches) + 1):
            job.start_step(number + 1)
            batch = batches[number] if number < len(batches) else []
            await self._play(batch, method)
            episodes = [job.folder.episodes.at(offset) for offset in self._finished(batch)]
            if not batch:
                job.log_edits(await method.settle(job))
            elif episodes:
                job.log_edits(await method.learn(episodes, job))
            job.log_metrics(number + 1, {f"memory/{name}": count for name, count in method.sizes().items()})
            job.save_memory(self._snapshots / str(number + 1))
            if len(episodes) == len(batch):
                # Renamed first, so that a kill cannot leave half a snapshot under its number.
                shutil.rmtree(spent := self._snapshots / ".spent", ignore_errors=True)
                shutil.rmtree((self._snapshots / str(number)).rename(spent))

    def _finished(self, plays: Sequence[Play]) -> Iterator[int]:
        return (self._offsets[task.id, repeat] for task, repeat in plays if (task.id, repeat) in self._offsets)

    def _summary(self) -> Summary:
        job, folder = self._job, self._job.folder
        unscored: Iterator[Call] = (
            call for episode in itertools.chain(folder.attempts, folder.errors) for call in episode.all_calls()
        )
        summary = summarize(folder.episodes, itertools.chain(folder.calls, unscored))
        for role, paid in job.paid().items():
            summary.calls[role], summary.usage[role] = paid.calls, paid.usage
        summary.errors = len(self._plays) - summary.episodes
        summary.split = self._tasks[0].split
        summary.games_hash = digest(sorted(task.id for task in self._tasks))
        summary.memory = dict(job.method.sizes())
        summary.learned = bool(self._batch and summary.memory)
        summary.memory_writes = sum(not edit.rejected and edit.op != "skip" for edit in folder.edits)
        summary.seconds = {name: round(seconds, 3) for name, seconds in job.seconds.items()}
        order = job.environment.families
        ranked = sorted(summary.families, key=lambda name: (order.index(name) if name in order else len(order), name))
        summary.families = {name: summary.families[name] for name in ranked}
        if summary.errors:
            summary.warnings.append(
                f"{summary.errors} of {len(self._plays)} episodes ended in an error and are not counted as losses. "
                f"The same command retries them. The last one: {self._last_error}"
            )
        if summary.memory and summary.episodes:
            if not summary.memory_writes and (summary.learned or not any(summary.memory.values())):
                summary.warnings.append("The method's memory was never written.")
            if not summary.memory_reads:
                summary.warnings.append("The method's memory was never read: no episode was shown an entry.")
        return summary
