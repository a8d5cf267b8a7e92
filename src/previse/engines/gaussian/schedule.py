"""Share a junction tree between threads, and lay out the messages that cliques pass."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from previse.engines.arrays import Array, members_of, starts_of
from previse.engines.graphs.junction_tree import JunctionTree
from previse.engines.native.compiler import kernel

#: The tree is cut into about this many tasks, unless that would leave each too little arithmetic.
_TASKS, _LEAST_WORK = 12, 4e6


@dataclass(frozen=True)
class Schedule:
    """Waves of independent tasks, leaves first. A task is an ascending list of cliques."""

    waves: list[list[Array]]
    message_start: Array
    message_space: int
    widest: int


def schedule(tree: JunctionTree) -> Schedule:
    own, shared = np.diff(tree.own_start), np.diff(tree.separator_start)
    width = own + shared
    work = (own + 30.0) * width * width + 1000.0
    count = len(work)
    task, wave = np.full(count, -1), np.zeros(count + 1, np.int64)
    tasks = _cut(tree.parent, work, max(work.sum() / _TASKS, _LEAST_WORK), task, wave)
    message_start, space = np.empty(count, np.int64), np.zeros((tasks, 2), np.int64)
    _stack(tree.eldest, tree.sibling, task, shared * shared, message_start, space)
    bases = starts_of(space[:, 1])
    members = members_of(task.astype(np.int16))
    waves = [[members[k] for k in np.flatnonzero(wave[:tasks] == level)] for level in np.unique(wave[:tasks])]
    return Schedule(waves, message_start + bases[task], int(bases[-1]), int(width.max()))


@kernel
def _cut(parent: Array, work: Array, share: float, task: Array, wave: Array) -> int:
    """Light subtrees are bundled into the first wave. Each unbranched stretch above them is a task."""
    for clique in range(len(parent)):
        if parent[clique] >= 0:
            work[parent[clique]] += work[clique]
    tasks, bundle, load = 0, -1, share
    for clique in range(len(parent)):
        up = parent[clique]
        if work[clique] <= share:
            if up < 0 or work[up] > share:
                if load + 0.5 * work[clique] >= share:
                    bundle, tasks, load = tasks, tasks + 1, 0.0
                task[clique] = bundle
                load += work[clique]
            continue
        # Until its turn, a heavy clique holds its only heavy child's task, or −1 − the latest wave below.
        if task[clique] < 0:
            wave[tasks] = -task[clique]
            task[clique], tasks = tasks, tasks + 1
        if up >= 0 and task[up] == -1:
            task[up] = task[clique]
        elif up >= 0:
            other = wave[task[up]] if task[up] >= 0 else -1 - task[up]
            task[up] = -1 - (other if other > wave[task[clique]] else wave[task[clique]])
    for clique in range(len(parent) - 1, -1, -1):
        if task[clique] < 0:
            task[clique] = task[parent[clique]]
    return tasks


@kernel
def _stack(eldest: Array, sibling: Array, task: Array, sizes: Array, start: Array, space: Array) -> None:
    """Each task keeps its messages on a stack; `space` holds its top and its greatest height."""
    for clique in range(len(task)):
        stack = space[task[clique]]
        child = eldest[clique]
        while child >= 0:
            if task[child] == task[clique] and start[child] < stack[0]:
                stack[0] = start[child]
            child = sibling[child]
        start[clique] = stack[0]
        stack[0] += sizes[clique]
        stack[1] = stack[0] if stack[0] > stack[1] else stack[1]
