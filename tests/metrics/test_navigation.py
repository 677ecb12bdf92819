import gzip
import json
import math

import pytest

from tests.world.drawn import flat, load
from vlnkit import InputError
from vlnkit.files import DataRoot
from vlnkit.files.predictions import read_trajectories
from vlnkit.metrics import score_trajectories, score_trajectory
from vlnkit.world import Box, Episode, Item, Target, Trajectory
from vlnkit.world.episode import episodes_of

DUET_NAMES = {"tl": "lengths", "ne": "nav_error", "osr": "oracle_sr", "ndtw": "nDTW", "sdtw": "SDTW", "cls": "CLS"}
OFFICIAL_NAMES = {"tl": "length", "ne": "nav_error", "osr": "oracle success_rate", "sr": "success_rate"}
PER_EPISODE_NAMES = DUET_NAMES | {"tl": "trajectory_lengths", "osr": "oracle_success", "sr": "success"}
BOX = Box((0.0, 0.0), ((6.1, 0.2), (0.2, 0.2), (0.2, -0.2), (6.1, -0.2)))


def score(walk, path, task="r2r", target=None, spl_length="shortest", **choice):
    episode = Episode("1_0", Item(task, "1", "flat", tuple(path), 0.0, target=target))
    return score_trajectory(Trajectory("1_0", list(walk), **choice), episode, flat(), spl_length)


def test_r2r_by_hand():
    # Walked 3 + 5 + 4 + 2 m. The best alignment pairs e with a (3 m) and f with c (2 m), and covers the whole path.
    ndtw = 100 * math.exp(-5 / 9)
    expected = {"tl": 14, "ne": 2, "osr": 100, "sr": 100, "spl": 800 / 14, "ndtw": ndtw, "sdtw": ndtw, "cls": 800 / 14}
    assert score("aebcf", "abc") == pytest.approx(expected)


def test_an_agent_that_never_moves():
    coverage = (1 + math.exp(-4 / 3) + math.exp(-8 / 3)) / 3
    failed = {"osr": 0, "sr": 0, "spl": 0, "sdtw": 0}
    expected = {"tl": 0, "ne": 8, "ndtw": 100 * math.exp(-12 / 9), "cls": 50 * coverage} | failed
    assert score("a", "abc") == pytest.approx(expected)


def test_success_is_strictly_under_three_metres_and_the_oracle_stops_anywhere():
    assert score("aea", "ae")["sr"] == 0
    assert score("aea", "ae")["osr"] == 100


def test_turns_on_the_spot_change_nothing():
    assert score("aaeeebc", "abc") == score("aebc", "abc")


def test_spl_uses_the_shortest_distance_unless_asked_for_the_annotated_length():
    assert score("aebcf", "aebc")["spl"] == pytest.approx(100 * 8 / 14)
    assert score("aebcf", "aebc", spl_length="annotated")["spl"] == pytest.approx(100 * 12 / 14)


@pytest.mark.parametrize(
    ("walk", "chosen", "expected"),
    [
        ("aebc", "7", {"tl": 12, "osr": 100, "sr": 100, "spl": 800 / 12, "rgs": 100, "rgspl": 800 / 12}),
        ("ab", "8", {"tl": 4, "osr": 100, "sr": 100, "spl": 100, "rgs": 0, "rgspl": 0}),  # 4 m off, but in sight
        ("abcf", "7", {"tl": 10, "osr": 100, "sr": 0, "spl": 0, "rgs": 100, "rgspl": 80}),  # 2 m off, out of sight
        ("ae", None, {"tl": 3, "osr": 0, "sr": 0, "spl": 0, "rgs": 0, "rgspl": 0}),
    ],
)
def test_reverie_by_hand_with_a_detour_and_a_target_seen_from_two_viewpoints(walk, chosen, expected):
    assert score(walk, "aebc", "reverie", Target(("b", "c"), id="7"), object_id=chosen) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("walk", "point", "expected"),
    [
        ("abc", (6.2, 0.1), (8, 0, 100, 100, 100, 100, 100)),
        ("abc", (3.0, 0.1), (8, 0, 100, 100, 100, 0, 0)),  # between the corners' headings, but behind the viewer
        ("abc", None, (8, 0, 100, 100, 100, 0, 0)),
        ("abcf", (0.0, 0.0), (10, 2, 100, 100, 80, 0, 0)),  # near the goal, where there is no box
        ("aeb", (0.1, 0.0), (8, 0, 100, 100, 50, 100, 50)),  # b has a box, so it becomes the goal
        ("abcb", (0.1, 0.0), (12, 0, 0, 100, 400 / 12, 100, 400 / 12)),  # the oracle still stops at c
    ],
)
def test_soon_by_hand(walk, point, expected):
    scores = score(walk, "abc", "soon", Target(("b", "c"), boxes={"b": BOX, "c": BOX}), object_direction=point)
    names = ("tl", "ne", "osr", "sr", "spl", "det_sr", "det_spl")
    assert scores == pytest.approx(dict(zip(names, expected, strict=True)))


@pytest.mark.parametrize(
    ("walk", "message"),
    [
        ("ac", "Episode 1_0 steps from a to c, but no edge"),
        ("bc", "Episode 1_0 must begin at its start viewpoint, a"),
        ("", "must begin at its start"),
        ("az", "Episode 1_0: House flat has no viewpoint z"),
        pytest.param("ab" * 5001, "10,002 steps. The limit is 10,000", id="too long"),
    ],
)
def test_an_impossible_walk_is_an_error(walk, message):
    with pytest.raises(InputError, match=message):
        score(walk, "abc")


@pytest.fixture(scope="module")
def recorded(real_root, reference):
    """Every real prediction file, read, with what the two evaluators made of it."""
    roots = {task: DataRoot(real_root, task.lower()) for task in ("R2R", "REVERIE")}
    files = {}
    for name, record in load(reference / "scores.json")["files"].items():
        root = roots[record["dataset"]]
        episodes = episodes_of(root.items(record["split"]))
        path = (real_root if "/" in name else reference) / "predictions" / name
        files[name] = read_trajectories(path, episodes, partial="navgpt" in name), episodes, root.houses, record
    assert len(files) == 8
    return files


def test_means_equal_duets(recorded):
    for walks, episodes, houses, record in recorded.values():
        scores = score_trajectories(walks, episodes, houses, "annotated", partial=True)
        expected = record.get("duet_repeats_merged", record["duet"]) | {"episodes": record["episodes"]}
        assert scores == pytest.approx({name: expected[DUET_NAMES.get(name, name)] for name in scores}, abs=1e-9)


def test_means_equal_the_official_evaluators(recorded):
    for walks, episodes, houses, record in recorded.values():
        first_three = [walk for walk in walks if not walk.instr_id.endswith("_3")]  # all that R2R's evaluator reads
        scores = score_trajectories(first_three, episodes, houses, partial=True)
        assert scores["episodes"] == record["official_episodes"]
        ours = {
            OFFICIAL_NAMES.get(name, name): value / (1 if name in ("tl", "ne") else 100)
            for name, value in scores.items()
        }
        assert {name: ours[name] for name in record["official"]} == pytest.approx(record["official"], abs=1e-9)


def test_each_episode_equals_duets(recorded, reference):
    with gzip.open(reference / "scores_per_episode.json.gz") as file:
        tables = json.load(file)
    for file_name, table in tables.items():
        walks, episodes, houses, _ = recorded[file_name]
        rows = {instr_id: row for row, instr_id in enumerate(table["instr_id"])}
        for walk, episode in zip(walks, episodes, strict=True):
            row = rows[walk.instr_id]
            turned = table["trajectory_steps"][row] >= len(walk.viewpoints)  # DUET counts turns on the spot in DTW
            for name, value in score_trajectory(walk, episode, houses[episode.item.scan], "annotated").items():
                if not (turned and "dtw" in name):
                    expected = table[PER_EPISODE_NAMES.get(name, name)][row] * (1 if name in ("tl", "ne") else 100)
                    assert abs(value - expected) < 1e-6, (walk.instr_id, name)
