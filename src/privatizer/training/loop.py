"""The one training loop."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, distributed, nn

from privatizer import progress
from privatizer.data.rows import IN_MEMORY_BYTES, Rows
from privatizer.errors import TrainingError
from privatizer.training import hardware
from privatizer.training.checkpoints import Checkpoints
from privatizer.training.optimizer import Optimizer
from privatizer.training.stages import Batch, Examples, Stage, Step

VALUES_PER_BATCH = 1 << 19


class Trainer:
    """Runs stages. With several `processes`, each takes its share of every batch."""

    def __init__(
        self, seed: int = 0, checkpoints: Checkpoints | None = None, processes: int = 1
    ) -> None:
        self.seed, self.checkpoints, self.processes = seed, checkpoints, processes
        self.device = hardware.device()
        self._rank = distributed.get_rank() if processes > 1 else 0
        self._stages_run = 0

    def run(self, stage: Stage, examples: Examples) -> None:
        """Train the stage's modules, and leave them on the device in evaluation mode."""
        self._stages_run += 1
        number = self._stages_run
        state = _State(stage, self.device)
        self._synchronise(state.networks)
        if self.checkpoints and self.checkpoints.restore(number, state):
            progress.say(f"{stage.name}: resuming after epoch {int(state.epoch)}.")
        losses = [self._shared(*pair) for pair in zip(stage.steps, state.moved, strict=True)]
        batches = _Batches(examples, stage.batch_size, self.device, self._rank, self.processes)
        with progress.bar(stage.name, stage.epochs * len(batches)) as advance:
            advance(int(state.epoch) * len(batches))
            while not state.finished(stage):
                epoch = int(state.epoch)
                # Seeding each epoch makes a resumed run equal an unbroken one.
                seeds = np.random.SeedSequence([self.seed, number, epoch]).generate_state(2)
                with hardware.seeded(int(seeds[0]) + self._rank):
                    self._epoch(stage, state, losses, batches.shuffled(int(seeds[1])), advance)
                    self._synchronise(state.networks.eval())
                    state.end_epoch(stage)
                if self.checkpoints and self._rank == 0:
                    self.checkpoints.save(number, state, state.finished(stage))
        state.keep_best(stage)

    def _epoch(
        self,
        stage: Stage,
        state: "_State",
        losses: list[Callable[[Batch], Tensor]],
        batches: Iterator[tuple[float, Batch]],
        advance: Callable[[int], None],
    ) -> None:
        state.networks.train()
        epoch, total = int(state.epoch), torch.zeros((), device=self.device)
        precision = hardware.mixed_precision(self.device, stage.half)
        plan = list(zip(stage.steps, losses, state.moved, state.optimizers, strict=True))
        for within, batch in batches:
            done = (epoch + within) / stage.epochs
            pace = min(done / 0.1, (1 - done) / 0.9) if stage.anneal else 1.0
            for step, loss_of, moved, optimizer in plan:
                if step.shortcut and self.processes == 1 and self.device.type == "cpu":
                    with precision:
                        differentiate = step.shortcut(batch)
                    for _ in range(step.repeats):
                        differentiate()
                        optimizer.step(step.rate * pace)
                    continue
                for _ in range(step.repeats):
                    with precision:
                        loss = loss_of(batch)
                    loss.backward(inputs=moved)
                    optimizer.step(step.rate * pace)
                total += loss.detach()
            advance(1)
        if not math.isfinite(total.item()):  # the only wait for the device in an epoch
            raise TrainingError(
                f"{stage.name} diverged in epoch {epoch + 1}: its loss is no longer a finite "
                "number. Lower --weight if you set it, and look for extreme values in the data."
            )

    def _shared(self, step: Step, moved: list[Tensor]) -> Callable[[Batch], Tensor]:
        """The step's loss, with gradients averaged over the processes."""
        if self.processes == 1:
            return step.loss
        return nn.parallel.DistributedDataParallel(_Loss(step.loss, moved), init_sync=False)

    def _synchronise(self, networks: nn.Module) -> None:
        if self.processes > 1:
            for tensor in networks.state_dict().values():
                copy = tensor.contiguous()
                distributed.broadcast(copy, 0)
                tensor.copy_(copy)


@torch.no_grad()
def evaluate(
    function: Callable[[Tensor], Tensor], x: Rows | np.ndarray, on: torch.device | None = None
) -> Tensor:
    """`function` of all the records, a batch at a time on the device. The result is on the CPU."""
    size = int(np.clip(VALUES_PER_BATCH // math.prod(x[:1].shape[1:]), 16, 4096))
    batches = (as_tensor(x[start : start + size]) for start in range(0, len(x), size))
    return torch.cat([function(batch.to(on or hardware.device())).cpu() for batch in batches])


def as_tensor(x: np.ndarray) -> Tensor:
    """Pixels stay bytes; all other numbers become float32."""
    dtype = np.uint8 if x.dtype == np.uint8 else np.float32
    return torch.from_numpy(np.require(x, dtype, ["C", "W"]))


class _Loss(nn.Module):
    def __init__(self, loss: Callable[[Batch], Tensor], moved: list[Tensor]) -> None:
        super().__init__()
        self.loss, self.moved = loss, nn.ParameterList(moved)

    def forward(self, batch: Batch) -> Tensor:
        # Every parameter must get a gradient, or the processes would wait for it.
        return self.loss(batch) + 0 * sum(p.sum() for p in self.moved)


class _State(nn.Module):
    """All that a checkpoint needs."""

    epoch: Tensor
    best_epoch: Tensor
    best_loss: Tensor

    def __init__(self, stage: Stage, device: torch.device) -> None:
        super().__init__()
        self.networks = nn.ModuleList(stage.modules).to(device).eval()
        self.moved = [[p for p in step.parameters if p.requires_grad] for step in stage.steps]
        self.optimizers = [
            Optimizer(moved, step.decay, step.orthogonal)
            for step, moved in zip(stage.steps, self.moved, strict=True)
        ]
        self.saved_optimizers = nn.ModuleList(self.optimizers)
        for name, start in (("epoch", 0), ("best_epoch", 0), ("best_loss", math.inf)):
            self.register_buffer(name, torch.tensor(start))
        self.live = list(self.networks.state_dict().values()) if stage.validate else []
        self.best = [tensor.clone() for tensor in self.live]
        for i, tensor in enumerate(self.best):
            self.register_buffer(f"best{i}", tensor)

    def end_epoch(self, stage: Stage) -> None:
        self.epoch += 1
        if stage.after_epoch:
            stage.after_epoch()
        if stage.validate and (loss := stage.validate()) < self.best_loss:
            self.best_loss.fill_(loss)
            self.best_epoch.copy_(self.epoch)
            for best, live in zip(self.best, self.live, strict=True):
                best.copy_(live)

    def finished(self, stage: Stage) -> bool:
        stale = stage.patience is not None and self.epoch - self.best_epoch >= stage.patience
        return bool(stale or self.epoch >= stage.epochs)

    def keep_best(self, stage: Stage) -> None:
        for best, live in zip(self.best, self.live, strict=True):
            live.copy_(best)


class _Batches:
    """Examples kept on the device if they fit, and else read from disk a batch at a time."""

    def __init__(
        self, examples: Examples, size: int, device: torch.device, rank: int, processes: int
    ) -> None:
        self.device, self.share = device, slice(rank, None, processes)
        room = torch.cuda.mem_get_info(device)[0] // 4 if device.type == "cuda" else IN_MEMORY_BYTES
        self.x = as_tensor(examples.x[:]).to(device) if examples.x.nbytes <= room else examples.x
        self.kept, self.hidden = (
            torch.tensor(labels, device=device).long()
            for labels in (examples.kept, examples.hidden)
        )
        self.weights = torch.tensor(examples.weights, device=device).float()
        # Batches of equal size, none too small for batch norm in any process.
        self.count = max(1, min(math.ceil(len(examples) / size), len(examples) // (2 * processes)))

    def __len__(self) -> int:
        return self.count

    def shuffled(self, seed: int) -> Iterator[tuple[float, Batch]]:
        """Each batch, with the part of the epoch that is over at its middle."""
        order = torch.randperm(len(self.weights), generator=torch.Generator().manual_seed(seed))
        pairs = zip(
            *(o.tensor_split(self.count) for o in (order, order.to(self.device))), strict=True
        )
        for i, (on_host, rows) in enumerate(pairs):
            rows = rows[self.share]
            if isinstance(self.x, Rows):
                x = as_tensor(self.x[on_host[self.share].numpy()]).to(
                    self.device, non_blocking=True
                )
            else:
                x = self.x.index_select(0, rows)
            labels = self.kept[rows], self.hidden[rows], self.weights[rows]
            yield (i + 0.5) / self.count, Batch(x, *labels, rows)
