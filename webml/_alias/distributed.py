"""A process group of one. A collective then leaves its tensor as it is, or copies it."""

from __future__ import annotations

import copy
import enum
import os
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import webml
from webml import Tensor

ReduceOp = enum.Enum("ReduceOp", "SUM AVG PRODUCT MIN MAX BAND BOR BXOR", start=0)
Backend = SimpleNamespace(GLOO="gloo", NCCL="nccl", MPI="mpi", UNDEFINED="undefined")


class ProcessGroup:
    """The group of this process alone."""

    def __init__(self, backend: str) -> None:
        self.backend = backend

    def rank(self) -> int:
        """Return 0."""
        return 0

    def size(self) -> int:
        """Return 1."""
        return 1


class Work:
    """What a collective with `async_op=True` returns. It is complete from the start."""

    def wait(self, timeout: Any = None) -> bool:
        """Return True."""
        return True

    is_completed = wait


GroupMember = SimpleNamespace(WORLD=None)


def require_one(caller: str, processes: int, rank: int = 0) -> None:
    """Raise unless a program asks for this process alone."""
    if (processes, rank) != (1, 0):
        raise NotImplementedError(
            f"{caller}: webml runs one process on one GPU, so there is no rank {rank} of "
            f"{processes}; export the model and go on under PyTorch's torchrun"
        )


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: Any = None,
    world_size: int = -1,
    rank: int = -1,
    store: Any = None,
    group_name: str = "",
    pg_options: Any = None,
    device_id: Any = None,
) -> None:
    """Start the group. There is nobody to meet, so no address is opened."""
    if is_initialized():
        raise ValueError("init_process_group: the default process group exists already")
    world_size = int(os.environ.get("WORLD_SIZE", 1)) if world_size == -1 else world_size
    rank = int(os.environ.get("RANK", 0)) if rank == -1 else rank
    require_one("init_process_group", world_size, rank)
    GroupMember.WORLD = ProcessGroup(backend or Backend.UNDEFINED)


def is_initialized() -> bool:
    """Tell whether `init_process_group` has been called."""
    return GroupMember.WORLD is not None


def world(rank: int | None = None) -> ProcessGroup:
    """Return the default group. Raise if there is none, or if it lacks `rank`."""
    found: ProcessGroup | None = GroupMember.WORLD
    if found is None:
        raise ValueError("the default process group is not initialized: call init_process_group")
    if rank:
        raise ValueError(f"there is no rank {rank} in a group of one process")
    return found


def destroy_process_group(group: ProcessGroup | None = None) -> None:
    """End the default group. Any other holds nothing."""
    if group in (None, world()):
        GroupMember.WORLD = None


def new_group(
    ranks: list[int] | None = None, timeout: Any = None, backend: str | None = None
) -> ProcessGroup:
    """Return another group of this process."""
    default = world(max(ranks or [0]))
    return ProcessGroup(backend or default.backend)


def get_rank(group: ProcessGroup | None = None) -> int:
    """Return 0."""
    return world().rank()


def get_world_size(group: ProcessGroup | None = None) -> int:
    """Return 1."""
    return world().size()


def get_backend(group: ProcessGroup | None = None) -> str:
    """Return the name that the group was started with."""
    return (group or world()).backend


def _done(async_op: bool, rank: int | None = None) -> Work | None:
    world(rank)
    return Work() if async_op else None


def _only(items: list[Any]) -> Any:
    if len(items) != 1:
        raise ValueError(f"a group of one process needs a list of one item, not {len(items)}")
    return items[0]


def _copy(target: Tensor, source: Tensor, async_op: bool, rank: int | None = None) -> Work | None:
    work = _done(async_op, rank)
    if (target.numel(), target.dtype) != (source.numel(), source.dtype):
        raise ValueError("in a group of one process, the output has the input's size and dtype")
    with webml.no_grad():
        target.copy_(source.reshape(target.shape))
    return work


def barrier(group: Any = None, async_op: bool = False, device_ids: Any = None) -> Work | None:
    """Wait for nobody."""
    return _done(async_op)


def all_reduce(
    tensor: Tensor, op: Any = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Work | None:
    """Leave the tensor, which is its own sum, mean and extreme."""
    return _done(async_op)


def reduce(
    tensor: Tensor, dst: int = 0, op: Any = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Work | None:
    """As `all_reduce`."""
    return _done(async_op, dst)


def broadcast(
    tensor: Tensor, src: int = 0, group: Any = None, async_op: bool = False
) -> Work | None:
    """Leave the tensor."""
    return _done(async_op, src)


def broadcast_object_list(
    object_list: list[Any], src: int = 0, group: Any = None, device: Any = None
) -> None:
    """Leave the list."""
    world(src)


def all_gather(
    tensor_list: list[Tensor], tensor: Tensor, group: Any = None, async_op: bool = False
) -> Work | None:
    """Copy the tensor into the list's only one."""
    return _copy(_only(tensor_list), tensor, async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Any = None, async_op: bool = False
) -> Work | None:
    """Copy the input."""
    return _copy(output_tensor, input_tensor, async_op)


def all_gather_object(object_list: list[Any], obj: Any, group: Any = None) -> None:
    """Put a copy of the object in the list."""
    world()
    object_list[0] = copy.deepcopy(obj)


def gather(
    tensor: Tensor,
    gather_list: list[Tensor],
    dst: int = 0,
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    """Copy the tensor into the list's only one."""
    return _copy(_only(gather_list), tensor, async_op, dst)


def scatter(
    tensor: Tensor,
    scatter_list: list[Tensor],
    src: int = 0,
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    """Copy the list's only tensor."""
    return _copy(tensor, _only(scatter_list), async_op, src)


def reduce_scatter_tensor(
    output: Tensor, input: Tensor, op: Any = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Work | None:
    """Copy the input."""
    return _copy(output, input, async_op)


@dataclass(frozen=True)
class Placement:
    """Says how a tensor would lie on several GPUs. Libraries make these when they are imported."""


@dataclass(frozen=True)
class Replicate(Placement):
    """Each would have all of it."""


@dataclass(frozen=True)
class Shard(Placement):
    """Each would have a part of one dimension."""

    dim: int


@dataclass(frozen=True)
class Partial(Placement):
    """Each would have a term of it."""

    reduce_op: str = "sum"


def spawn(
    fn: Callable[..., Any],
    args: tuple[Any, ...] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> None:
    """Call `fn(0, *args)` in this process."""
    require_one("spawn", nprocs)
    if not join:
        raise NotImplementedError("spawn: join=False needs a second process, which webml lacks")
    fn(0, *args)
