"""DUET's map, as a layer over the simulator. It holds only what each agent has seen, and turns jumps into hops."""

from copy import copy
from typing import Self

import numpy as np

from vlnkit.env.map_steps import START, STOP, Steps
from vlnkit.env.walks import Walks
from vlnkit.tasks import get_task
from vlnkit.utils.padding import join_padded
from vlnkit.world.geometry import VIEW_HEADINGS, angle_features, direction

STOP_POSITION = (0, 1, 0, 1, 0, 0, 0)
POSITION_UNITS = np.array([30.0, 30.0, 10.0])  # of straight distance, map distance and hops, as in DUET
OFFSET_UNITS = np.array([4.0, 4.0, 2.0, 10.0, 5.0])
SPARE_SLOTS = 16


class Maps:
    """One growing graph for each of the agents in ``walks``. Its routes pass only through visited nodes.

    In a mirrored episode the agent walks the real house, and its map shows left as right.
    """

    def __init__(self, walks: Walks) -> None:
        count = len(walks.episodes)
        self.walks = walks
        self.time = 0
        self.here = np.full(count, START)
        self._handedness = np.array([-1 if episode.mirrored else 1 for episode in walks.episodes])
        self._revisits = np.array([get_task(episode.item.task).revisits for episode in walks.episodes])
        self._start_heading = VIEW_HEADINGS[walks.facing]
        self._trail = np.zeros((count, 0), int)
        self._count = np.full(count, START + 1)
        self._nodes = np.stack([np.full(count, -1), walks.viewpoints], axis=1)
        self._visit = np.zeros_like(self._nodes)
        self._place = np.zeros((count, 2, 3))
        self._place[:, START] = walks.positions(np.arange(count), walks.viewpoints)
        # For each pair of slots: the route's length, its hops, and its first hop.
        self._distance = np.zeros((count, 2, 2))
        self._hops, self._towards = np.zeros((2, count, 2, 2), np.int16)

    def __getitem__(self, agents: slice) -> Self:
        part = copy(self)
        vars(part).update({name: table[agents] for name, table in vars(self).items() if name != "time"})
        return part

    def observe(self, episodes: np.ndarray) -> Steps:
        """Add what these episodes' agents see where they stand, and give their next decisions."""
        candidates = self._add_neighbours(episodes)
        self._visit[episodes, self.here[episodes]] = self.time + 1
        self._route_through_here(episodes)
        self._trail = np.column_stack([self._trail, self.here])
        self.time += 1
        return self._steps(episodes, candidates)

    def move(self, episodes: np.ndarray, slots: np.ndarray) -> None:
        """Walk each agent along its map to a slot, one edge at a time."""
        while (on_the_way := self.here[episodes] != slots).any():
            episodes, slots = episodes[on_the_way], slots[on_the_way]
            self.here[episodes] = self._towards[episodes, self.here[episodes], slots]
            self.walks.move_to(episodes, self._nodes[episodes, self.here[episodes]])

    def _add_neighbours(self, episodes: np.ndarray) -> np.ndarray:
        sight = self.walks.candidates(episodes)
        real = sight.neighbour >= 0
        matches = sight.neighbour[:, :, None] == self._nodes[episodes, None, :]
        new = real & ~matches.any(axis=2)
        slots = np.where(new, self._count[episodes, None] + new.cumsum(axis=1) - 1, matches.argmax(axis=2)) * real
        self._count[episodes] += new.sum(axis=1)
        self._make_room()

        episode, there = np.repeat(episodes, real.sum(axis=1)), slots[real]
        here = self.here[episode]
        self._nodes[episode, there] = sight.neighbour[real]
        self._place[episode, there] = self.walks.positions(episode, sight.neighbour[real])
        length = np.linalg.norm(self._place[episode, there] - self._place[episode, here], axis=1)
        for source, target in ((here, there), (there, here)):
            self._distance[episode, source, target] = length
            self._hops[episode, source, target] = 1
            self._towards[episode, source, target] = target
        return slots

    def _route_through_here(self, episodes: np.ndarray) -> None:
        """One round of Floyd-Warshall, on the node that has just become a visited one."""
        size, here = self._count[episodes].max(), self.here[episodes]
        to_here = self._distance[episodes, here, :size]
        through = to_here[:, :, None] + to_here[:, None, :]
        row, source, target = np.nonzero(through < self._distance[episodes, :size, :size])
        episode, here = episodes[row], here[row]
        self._distance[episode, source, target] = through[row, source, target]
        self._hops[episode, source, target] = self._hops[episode, source, here] + self._hops[episode, here, target]
        self._towards[episode, source, target] = self._towards[episode, source, here]

    def _make_room(self) -> None:
        old = self._nodes.shape[1]
        if self._count.max() <= old:
            return
        size = self._count.max() + SPARE_SLOTS

        def grown(table: np.ndarray, *shape: int, fill: float = 0) -> np.ndarray:
            return join_padded([table, np.empty((0, *shape))], fill)

        self._nodes, self._visit = grown(self._nodes, size, fill=-1), grown(self._visit, size)
        self._place = grown(self._place, size, 3)
        self._hops, self._towards = grown(self._hops, size, size), grown(self._towards, size, size)
        self._distance = grown(self._distance, size, size, fill=np.inf)
        self._distance[:, range(size), range(size)] = 0
        self._distance[:, STOP, START:] = self._distance[:, START:, STOP] = np.inf

    def _steps(self, episodes: np.ndarray, candidates: np.ndarray) -> Steps:
        size, here, facing = self._count[episodes].max(), self.here[episodes], self.walks.facing[episodes]
        rows = np.arange(len(episodes))
        known = np.arange(size) < self._count[episodes, None]
        places, hops = self._place[episodes, :size], self._hops[episodes, :size, :size]
        distances = self._distance[episodes, :size, :size].astype(np.float32)
        distances[np.isinf(distances)] = 0

        straight = places - places[rows, here, None]
        lengths = np.stack([np.linalg.norm(straight, axis=2), distances[rows, here], hops[rows, here]], axis=2)
        positions = np.concatenate([angle_features(*direction(straight), facing[:, None]), lengths / POSITION_UNITS], 2)
        positions[:, STOP] = STOP_POSITION

        x, y, up = (places - places[:, START, None]).transpose(2, 0, 1)
        sin, cos = np.sin(self._start_heading[episodes, None]), np.cos(self._start_heading[episodes, None])
        offsets = np.stack([x * cos - y * sin, x * sin + y * cos, up, distances[:, START], hops[:, START]], axis=2)
        offsets[:, STOP] = offsets[rows, here]
        for sideways in (positions[..., 0], offsets[..., 0]):
            sideways *= self._handedness[episodes, None]
        return Steps(
            episode=episodes,
            time=np.full(len(episodes), self.time - 1),
            here=here,
            facing=facing,
            nodes=self._nodes[episodes, :size].clip(min=0),
            known=known,
            visit=self._visit[episodes, :size],
            positions=(positions * known[..., None]).astype(np.float32),
            offsets=(offsets / OFFSET_UNITS * known[..., None]).astype(np.float32),
            distances=distances,
            candidates=candidates,
            trail=self._trail[episodes],
            revisits=self._revisits[episodes],
        )
