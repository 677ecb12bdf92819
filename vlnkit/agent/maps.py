"""The maps that a batch of agents draw as they walk. They hold only what each agent has seen."""

from collections.abc import Sequence

import numpy as np

from vlnkit.agent.speed.packing import join_padded
from vlnkit.agent.steps import START, STOP, Steps
from vlnkit.world.geometry import VIEW_HEADINGS, angle_features, direction, nearest_view
from vlnkit.world.house import House, Sightlines

STOP_POSITION = (0, 1, 0, 1, 0, 0, 0)
POSITION_UNITS = np.array([30.0, 30.0, 10.0])  # of straight distance, map distance and hops, as in DUET
OFFSET_UNITS = np.array([4.0, 4.0, 2.0, 10.0, 5.0])
SPARE_SLOTS = 16


def look_around(houses: Sequence[House], viewpoints: np.ndarray) -> Sightlines:
    """Give the candidates at one viewpoint of each house, as ``[houses, most candidates]`` tables."""
    tables = np.zeros((4, len(houses), max(house.sightlines.view.shape[1] for house in houses)))
    tables[0] = -1
    for row, (house, viewpoint) in enumerate(zip(houses, viewpoints.tolist(), strict=True)):
        seen = [table[viewpoint] for table in house.sightlines]
        tables[:, row, : len(seen[0])] = seen
    neighbour, view, heading, elevation = tables[:, :, : (tables[0] >= 0).sum(axis=1).max()]
    return Sightlines(neighbour.astype(int), view.astype(int), heading, elevation)


class Maps:
    """One growing graph for each episode. Its routes pass only through visited nodes.

    Attributes:
        paths: Every viewpoint that each agent has passed, as rows of its house.
    """

    def __init__(self, houses: Sequence[House], starts: Sequence[int], headings: Sequence[float]) -> None:
        self.houses = houses
        self.paths = [[start] for start in starts]
        self.time = 0
        self.here = np.full(len(houses), START)
        self.facing = nearest_view(headings)
        self._start_heading = VIEW_HEADINGS[self.facing]
        self._count = np.full(len(houses), START + 1)
        self._nodes = np.stack([np.full(len(houses), -1), np.array(starts)], axis=1)
        self._visit = np.zeros_like(self._nodes)
        self._place = np.zeros((len(houses), 2, 3))
        self._place[:, START] = [house.sensed_positions[start] for house, start in zip(houses, starts, strict=True)]
        # For each pair of slots: the route's length, its hops, its first hop, and the view that shows a neighbour.
        self._distance = np.zeros((len(houses), 2, 2))
        self._hops, self._towards, self._seen_in = (np.zeros((len(houses), 2, 2), np.int16) for _ in range(3))

    def observe(self, episodes: np.ndarray) -> Steps:
        """Add what these episodes' agents see where they stand, and give their next decisions."""
        candidates = self._add_neighbours(episodes)
        self._visit[episodes, self.here[episodes]] = self.time + 1
        self._route_through_here(episodes)
        self.time += 1
        return self._steps(episodes, candidates)

    def move(self, episodes: np.ndarray, slots: np.ndarray) -> None:
        """Walk each agent along its map to a slot. It ends up facing the way that it came in."""
        for episode, slot in zip(episodes.tolist(), slots.tolist(), strict=True):
            here = self.here[episode]
            while here != slot:
                before, here = here, self._towards[episode, here, slot]
                self.facing[episode] = self._seen_in[episode, before, here]
                self.paths[episode].append(int(self._nodes[episode, here]))
            self.here[episode] = slot

    def _add_neighbours(self, episodes: np.ndarray) -> np.ndarray:
        houses = [self.houses[episode] for episode in episodes]
        sight = look_around(houses, self._nodes[episodes, self.here[episodes]])
        real = sight.neighbour >= 0
        matches = sight.neighbour[:, :, None] == self._nodes[episodes, None, :]
        new = real & ~matches.any(axis=2)
        slots = np.where(new, self._count[episodes, None] + new.cumsum(axis=1) - 1, matches.argmax(axis=2)) * real
        self._count[episodes] += new.sum(axis=1)
        self._make_room()

        episode, there = np.repeat(episodes, real.sum(axis=1)), slots[real]
        here = self.here[episode]
        self._nodes[episode, there] = sight.neighbour[real]
        places = [house.sensed_positions[row] for house, row in zip(houses, sight.neighbour, strict=True)]
        self._place[episode, there] = np.stack(places)[real]
        self._seen_in[episode, here, there] = sight.view[real]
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
        self._hops, self._towards, self._seen_in = (
            grown(table, size, size) for table in (self._hops, self._towards, self._seen_in)
        )
        self._distance = grown(self._distance, size, size, fill=np.inf)
        self._distance[:, range(size), range(size)] = 0
        self._distance[:, STOP, START:] = self._distance[:, START:, STOP] = np.inf

    def _steps(self, episodes: np.ndarray, candidates: np.ndarray) -> Steps:
        size, here, facing = self._count[episodes].max(), self.here[episodes], self.facing[episodes]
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
        )
