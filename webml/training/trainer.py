"""The one trainer that the page and the command line both call."""

from __future__ import annotations

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import webml
from webml._files.archive import Location
from webml._files.folders import Progress
from webml._files.progress import resolve_progress
from webml.models import LanguageModel, Tokenizer
from webml.models.export import Destination
from webml.models.seeding import seed_portably
from webml.training.checkpoint import History
from webml.training.conversation_data import ConversationData
from webml.training.conversations import Conversations
from webml.training.dataset import Dataset
from webml.training.errors import NonFiniteLossError, SizeError
from webml.training.evaluation import reply, sample, validation_loss
from webml.training.exported_model import outdated_model_notice
from webml.training.fit import require_fit
from webml.training.manifest import Manifest
from webml.training.pace import Pace
from webml.training.preparation import prepare
from webml.training.presets import default_device
from webml.training.program import script
from webml.training.run import Run, export_model, files_of
from webml.training.settings import Settings
from webml.training.step import Optimization
from webml.training.text import Kind, Text
from webml.training.tuning import RunTuning

Listener = Callable[[dict[str, Any]], object]

_REPORT_SECONDS = 0.1


class Trainer:
    """Trains a language model on a text or on conversations.

    Make one with `create` or `resume`, then await `train`. Nothing here needs JSPI, and other tasks
    run between steps. `history` holds `train`, the loss of each step, and `validation` and
    `samples`, which are lists of [step, value]. `notices` explains whatever was guessed or adjusted
    at the start.
    """

    def __init__(
        self, model: LanguageModel, tokenizer: Tokenizer, data: Dataset, settings: Settings
    ) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.data = data
        self.settings = settings
        self.device = model.device
        self.history: History = {"train": [], "validation": [], "samples": []}
        self.notices: list[str] = []
        self.run: Run | None = None
        model.activation_checkpointing = settings.activation_checkpointing
        self._optimization = Optimization(model, data, settings)
        self._kind: Kind = data.kind if isinstance(data, ConversationData) else "text"
        self._length = data.mean_length if isinstance(data, ConversationData) else settings.context
        self._text_names: tuple[str, ...] = ()
        self._text_encoding: str | None = None
        self._lock = ExitStack()
        self._emit: Listener = lambda event: None
        self._pending: deque[Awaitable[Any]] = deque()
        self._best_loss = math.inf
        self._training = False
        self._stopping = False
        self._refusal: str | None = None
        self._pace = Pace()
        self._reported_step = 0
        self._saved_state: object = None

    @classmethod
    async def create(
        cls,
        text: Text | Conversations | str,
        settings: Settings,
        *,
        device: Any = None,
        run: Run | None = None,
        overwrite: bool = False,
        files: Location | None = None,
        progress: Progress | None = None,
    ) -> Trainer:
        """Prepare a new run. Without `run`, nothing is stored; `overwrite` replaces what it holds.

        `files` are a model's files to use in place of `settings.init`, which is then only a label.
        """
        text = Text(text) if isinstance(text, str) else text
        if run is not None:
            await files_of(run).require_room(overwrite)
        outdated = None
        if settings.init is not None and files is None:
            outdated = await outdated_model_notice(settings.init)
            origin = Path(settings.init).expanduser().resolve()
            if outdated and run is not None and origin == Path(run.name).resolve():
                raise ValueError(f"{outdated}, since overwriting the run would lose it")
        report = resolve_progress(progress)
        model, tokenizer, data, settings, notices = await prepare(
            text, settings, device or default_device(), files, report
        )
        trainer = cls(model, tokenizer, data, settings)
        trainer.notices = notices if outdated is None else [*notices, outdated]
        manifest = Manifest(
            settings, model.config, text.names, text.encoding, time.time(), kind=text.kind
        )
        with ExitStack() if run is None else await files_of(run).lock() as lock:
            if run is not None:
                report("Saving the start", 0, 0)
                await files_of(run).start(
                    manifest, model, tokenizer, data, trainer.history, overwrite=overwrite
                )
            trainer._attach(run, manifest, lock.pop_all())
        return trainer

    @classmethod
    async def resume(
        cls,
        run: Run,
        *,
        device: Any = None,
        steps: int | None = None,
        learning_rate: float | None = None,
        salvage: bool = False,
        progress: Progress | None = None,
    ) -> Trainer:
        """Take up a run at its last checkpoint, on any device.

        `steps` changes where it ends, and `learning_rate` the highest rate of its schedule.
        Every file is checked first. If the last checkpoint is cut short or missing, the run goes on
        from the best one, and `notices` says so. With `salvage`, it does after any damage to it.
        """
        files = files_of(run)
        await files.read()  # Locking would create the folder of a run that is not there.
        with await files.lock() as lock:
            stored = await files.read()
            manifest = stored.manifest
            changes = {"steps": steps, "learning_rate": learning_rate}
            settings = manifest.settings.replace(
                **{name: value for name, value in changes.items() if value is not None}
            )
            device = device or default_device()
            try:
                await require_fit(settings, manifest.config, device, is_pretrained=True)
            except SizeError as error:
                raise ValueError(f"{run.name} cannot go on here: {error.reason}") from None
            report = resolve_progress(progress)
            report("Checking the run", 0, 0)
            async with stored.naming_survivors():
                usable = await stored.usable(salvage=salvage)
                tokenizer = await stored.tokenizer()
                data = await stored.data()
            checkpoint = usable.latest
            if settings.steps < checkpoint.step:
                raise ValueError(f"the run is at step {checkpoint.step:,}, past {settings.steps:,}")
            model = await stored.model(checkpoint, device, report)
            model._training_dropout = settings.dropout
            trainer = cls(model, tokenizer, data, settings)
            await checkpoint.restore(trainer._optimization)
            trainer.history = await checkpoint.history()
            trainer.notices = usable.notices
            if usable.best is not None and usable.best.validation_loss is not None:
                trainer._best_loss = usable.best.validation_loss
            if settings != manifest.settings:
                await files.write_manifest(replace(manifest, settings=settings))
            trainer._attach(run, manifest, lock.pop_all())
            if checkpoint is usable.best:
                trainer._saved_state = None  # The run needs a last checkpoint again.
        return trainer

    def _attach(self, run: Run | None, manifest: Manifest, lock: ExitStack) -> None:
        self.run = run
        self._lock = lock
        self._text_names = manifest.text_names
        self._text_encoding = manifest.text_encoding
        self._reported_step = self.step
        self._saved_state = self._state()

    @property
    def step(self) -> int:
        """The number of steps whose loss is known."""
        return len(self.history["train"])

    async def train(self, on_event: Listener | None = None) -> str:
        """Train until the last step or until `stop`, save, and return "finished" or "stopped".

        `on_event` is called with plain dicts, which docs/training.md lists.
        """
        if self._training or self._refusal is not None:
            raise RuntimeError(self._refusal or "this trainer is already training")
        self._training = True
        self._emit = on_event or (lambda event: None)
        self._stopping = False
        try:
            with RunTuning(self.model, self.settings, self._optimization, self.step) as tuning:
                await self._train(tuning)
        except BaseException:
            # The weights may be half updated, or not finite.
            self._refusal = "training failed or was interrupted; resume from the last checkpoint"
            raise
        finally:
            self._training = False
        return "finished" if self.step == self.settings.steps else "stopped"

    def stop(self) -> None:
        """Make `train` save and return as soon as the queued steps are done."""
        self._stopping = True

    def close(self) -> None:
        """Free the optimizer and let others use the run. The model and tokenizer stay usable."""
        if self._training:
            raise RuntimeError("stop the trainer and await the end of train() before closing it")
        self._refusal = "this trainer is closed"
        self.run = None
        # A new one holds nothing.
        self._optimization = Optimization(self.model, self.data, self.settings)
        self._lock.close()

    async def _train(self, tuning: RunTuning) -> None:
        settings = self.settings
        if self.device.type == "webgpu":
            webml.webgpu.empty_cache()  # What loading left in the pool fits nothing in a step.
        saved = time.monotonic()
        while not self._stopping:
            if self._is_due(settings.validate_every, "validation"):
                await self._validate()
            if self._is_due(settings.sample_every, "samples"):
                await self._sample()
            if self.step == settings.steps:
                break
            await tuning.reach(self.step)
            intervals = (settings.validate_every, settings.sample_every)
            stops = [(self.step // every + 1) * every for every in intervals if every]
            deadline = math.inf if self.run is None else saved + settings.checkpoint_seconds
            await self._advance(min([settings.steps, tuning.due, *stops]), deadline)
            if time.monotonic() >= deadline:
                await self._save()
                saved = time.monotonic()
        await self._save()

    def _is_due(self, every: int, kind: str) -> bool:
        if not every or (self.history[kind] and self.history[kind][-1][0] == self.step):
            return False
        return self.step % every == 0 or self.step == self.settings.steps

    async def _advance(self, target: int, deadline: float) -> None:
        """Take steps up to `target`, or until the deadline or a stop, and read all their losses."""
        began = reported = time.monotonic()
        while not self._stopping and (step := self.step + len(self._pending)) < target:
            self._queue(step)
            ahead = 0 if self.device.type == "cpu" else self._pace.steps_ahead
            while len(self._pending) > ahead:
                await self._take_loss()
            now = time.monotonic()
            if now - reported >= _REPORT_SECONDS and self.step > self._reported_step:
                self._pace.measure(now - reported, self.step - self._reported_step)
                self._report()
                reported = now
            await asyncio.sleep(self._pace.pause_seconds if self.device.type == "cpu" else 0)
            if now >= deadline:
                break
        while self._pending:
            await self._take_loss()
        if self.step > self._reported_step:
            if reported == began:  # Otherwise the queue had a head start.
                self._pace.measure(time.monotonic() - began, self.step - self._reported_step)
            self._report()

    def _queue(self, step: int) -> None:
        if not self.model.training:
            self.model.train()
        seed_portably(self.settings.seed_at(step))
        ids, targets = self.data.batch(step, self.settings.batch_size, self.device)
        loss = self._optimization.step(ids, targets, self.settings.learning_rate_at(step))
        self._pending.append(loss.read())

    async def _take_loss(self) -> None:
        loss = float(await self._pending.popleft())
        self._require_finite(loss, self.step + 1)
        self.history["train"].append(loss)

    def _require_finite(self, loss: float, step: int) -> None:
        if not math.isfinite(loss):
            self._pending.clear()
            kept = "" if self.run is None else "; the last checkpoint is from before that"
            raise NonFiniteLossError(
                f"the loss became {loss} at step {step:,}{kept}. Try a lower learning rate."
            )

    def _report(self) -> None:
        settings = self.settings
        losses = self.history["train"][self._reported_step :]
        self._reported_step = self.step
        step_seconds = self._pace.step_seconds
        on_gpu = self.device.type == "webgpu"
        self._emit(
            {
                "kind": "progress",
                "step": self.step,
                "steps": settings.steps,
                "losses": losses,
                "learning_rate": settings.learning_rate_at(self.step - 1),
                "tokens_per_second": settings.batch_size * self._length / step_seconds,
                "seconds_remaining": (settings.steps - self.step) * step_seconds,
                "gpu_bytes": webml.webgpu.stats()["reserved_bytes"] if on_gpu else 0,
            }
        )

    async def evaluate(self, max_tokens: int | None = None) -> float:
        """Return the mean loss on all the validation tokens, or on about `max_tokens` of them."""
        limit = max_tokens or len(self.data.tokens)
        loss = await validation_loss(self.model, self.data, self.settings, limit, lambda: False)
        assert loss is not None
        return loss

    def _is_stopping(self) -> bool:
        return self._stopping

    async def _validate(self) -> None:
        limit = self.settings.validation_tokens
        loss = await validation_loss(self.model, self.data, self.settings, limit, self._is_stopping)
        if loss is None:
            return
        self._require_finite(loss, self.step)
        self.history["validation"].append([self.step, loss])
        best = self.step > 0 and loss < self._best_loss
        self._emit({"kind": "validation", "step": self.step, "loss": loss, "best": best})
        if best and (self.run is None or await self._write("best")):
            self._best_loss = loss

    async def _sample(self) -> None:
        write = reply if self._kind == "conversations" else sample
        text = await write(self.model, self.tokenizer, self.settings, self._is_stopping)
        if text is None:
            return
        prompt = self.settings.sample_prompt
        self.history["samples"].append([self.step, text])
        self._emit({"kind": "sample", "step": self.step, "prompt": prompt, "text": text})

    def _state(self) -> object:
        return [len(values) for values in self.history.values()]

    async def _save(self) -> None:
        if self._state() == self._saved_state:
            return
        # A step's loss is from before its update, which may itself have ruined the weights.
        self._require_finite(await self.evaluate(1), self.step)
        if await self._write("last"):
            self._saved_state = self._state()
            self._emit({"kind": "checkpoint", "step": self.step})

    async def _write(self, which: str) -> bool:
        if self.run is None:
            return False
        optimization = self._optimization if which == "last" else None
        try:
            await files_of(self.run).save(which, self.model, self.history, optimization)
        except OSError as error:
            message = f"Step {self.step:,} was not saved: {error}. The earlier checkpoint is whole."
            self._emit({"kind": "notice", "message": message})
            return False
        return True

    async def export_model(
        self,
        destination: Destination = None,
        progress: Progress | None = None,
        *,
        format: str = "transformers",
    ) -> Any:
        """Write the present weights and the tokenizer.

        `destination` and `format` are those of `webml.models.export_model`.
        """
        if self._training:
            raise RuntimeError("the weights are changing; stop training, or export a checkpoint")
        return await export_model(
            self.model, self.tokenizer, self.settings, destination, format, progress
        )

    def script(self) -> str:
        """Return a short program on the public API that takes the same steps."""
        return script(self.settings, self._text_names, self._text_encoding, kind=self._kind)
