"""The simulator's interface, against hand calculations and against runs of the compiled simulator."""

import gzip
import json
from math import atan2, nan, pi, radians, sqrt

import numpy as np
import pytest

from vlnkit import mattersim
from vlnkit.mattersim import Simulator

PLACES = {
    "hall": (0, 0, 1),
    "north": (0, 2, 1),
    "stairs": (1, 2, 3),  # 26.6 degrees to the right of north, and 3 m from the hall
    "east": (3, 0, 1),
    "attic": (0, 0, 4),
    "excluded": (0, 1, 1),
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The connectivity folder of a house in which every place is linked with the hall."""
    monkeypatch.setattr(mattersim, "_GRAPHS", {})
    nodes = [
        {
            "image_id": name,
            "pose": [1, 0, 0, x, 0, 1, 0, y, 0, 0, 1, z, 0, 0, 0, 1],
            "included": name != "excluded",
            "unobstructed": ["hall" in (name, other) for other in PLACES],
        }
        for name, (x, y, z) in PLACES.items()
    ]
    (folder := tmp_path / "connectivity").mkdir()
    (folder / "flat_connectivity.json").write_text(json.dumps(nodes))
    return folder


def simulator(folder, **settings):
    sim = Simulator()
    sim.setRenderingEnabled(False)
    sim.setNavGraphPath(str(folder))
    for name, value in settings.items():
        getattr(sim, f"set{name}")(*(value if isinstance(value, tuple) else [value]))
    return sim


def in_hall(sim, heading=0, elevation=0):
    sim.newEpisode(["flat"], ["hall"], [heading], [elevation])
    return sim.getState()[0]


def names(state):
    return [location.viewpointId for location in state.navigableLocations]


def fields(at):
    return [at.viewpointId, at.ix, at.x, at.y, at.z, at.rel_heading, at.rel_elevation, at.rel_distance]


def test_neighbours_are_measured_from_the_camera(folder):
    state = in_hall(simulator(folder), heading=0.1, elevation=0.2)
    assert (state.scanId, state.step, state.heading, state.elevation, state.viewIndex) == ("flat", 0, 0.1, 0.2, 0)
    assert [fields(location) for location in state.navigableLocations] == [
        ["hall", 0, 0, 0, 1, 0, 0, 0],
        pytest.approx(["north", 1, 0, 2, 1, -0.1, -0.2, 2]),
        pytest.approx(["stairs", 2, 1, 2, 3, atan2(1, 2) - 0.1, atan2(2, sqrt(5)) - 0.2, 3]),
    ]
    assert names(in_hall(simulator(folder), heading=0.3, elevation=0.7)) == ["hall", "stairs", "north"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"CameraResolution": (224, 224)}, ["north"]),  # 22.9 degrees to each side
        ({"CameraResolution": (224, 224), "CameraVFOV": radians(54)}, ["north", "stairs"]),
        ({"CameraResolution": (400, 100)}, ["north", "stairs", "east"]),  # 91.7 degrees: the angle scales with width
        ({"RestrictedNavigation": False}, ["north", "stairs", "east", "attic"]),
    ],
)
def test_the_field_of_view_decides_what_is_navigable(folder, settings, expected):
    assert names(in_hall(simulator(folder, **settings)))[1:] == expected


@pytest.mark.parametrize(
    ("heading", "elevation", "view"), [(14, 14, 12), (16, 16, 25), (-16, -80, 11), (346, 0, 12), (810, -14, 15)]
)
def test_discrete_angles_snap_to_the_nearest_view(folder, heading, elevation, view):
    state = in_hall(simulator(folder, DiscretizedViewingAngles=True), radians(heading), radians(elevation))
    assert state.viewIndex == view
    assert (state.heading, state.elevation) == pytest.approx((view % 12 * pi / 6, (view // 12 - 1) * pi / 6))


def test_a_discrete_turn_is_one_view_whatever_its_size(folder):
    state = in_hall(sim := simulator(folder, DiscretizedViewingAngles=True, ElevationLimits=(-0.1, 0.1)))
    views = []
    for turn, tilt in [(-0.001, 0), (5, 0.001), (0, 1), (1, -9)]:
        sim.makeAction([0], [turn], [tilt])
        views.append(state.viewIndex)
    assert (views, state.step) == ([23, 24, 24, 13], 4)


def test_continuous_angles_wrap_and_stop_at_the_limits(folder):
    state = in_hall(sim := simulator(folder), heading=-1, elevation=2)
    assert (state.heading, state.elevation) == (2 * pi - 1, 0.94)
    assert sim.setElevationLimits(-0.5, 0.6)
    assert not any(sim.setElevationLimits(*limits) for limits in [(0, 1), (-1, 0), (-2, 1), (-1, 2)])
    sim.makeAction([0], [1.5], [-3])
    assert (state.heading, state.elevation) == pytest.approx((0.5, -0.5))


def test_states_are_live_and_agents_move_apart(folder):
    sim = simulator(folder, BatchSize=2)
    sim.newEpisode(np.array(["flat"] * 2), ("hall", "east"), np.array([0, -pi / 2], np.float32), [0, 0])
    first, second = sim.getState()
    chosen = first.navigableLocations[2]
    first.navigableLocations.clear()
    sim.makeAction(np.array([2, 1]), [0, pi], [0, 0])
    assert (names(first), names(second)) == (["stairs"], ["hall", "east"])
    assert fields(chosen) == fields(first.location) == ["stairs", 2, 1, 2, 3, 0, 0, 0]
    assert in_hall(simulator(folder)).navigableLocations[2].rel_distance == 3


@pytest.mark.parametrize("initialized", [True, False])
def test_the_scalar_calls_give_copies(folder, initialized):
    sim = simulator(folder, DiscretizedViewingAngles=True)
    if initialized:
        sim.init()
    sim.newEpisode("flat", "hall", 0, 0)
    before = sim.getState()
    sim.makeAction(1, 1.0, 0)
    after = sim.getState()
    assert (before.location.point, before.viewIndex, before.navigableLocations[1].rel_distance) == ([0, 0, 1], 12, 2)
    assert (after.location.point, after.viewIndex, after.step) == ([0, 2, 1], 13, 1)


def test_a_seed_gives_the_starts_of_park_and_millers_generator(folder):
    # From seed 1 it gives 16807, 282475249, 1622650073, 984943658: 0.00, 0.79, 4.53 and 2.75 sixths of its range.
    sim = simulator(folder, BatchSize=4, Seed=1)
    sim.newRandomEpisode(["flat"] * 4)
    assert [state.location.viewpointId for state in sim.getState()] == ["hall", "hall", "attic", "stairs"]
    assert sim.getState()[0].heading == pytest.approx(282475249 / 2**31 * 2 * pi)
    sim = simulator(folder, Seed=120_000)  # 5.6 sixths: the excluded viewpoint, and so the next one
    sim.newEpisode("flat", "", 1, 0)
    assert (sim.getState().location.viewpointId, sim.getState().heading) == ("hall", 1)


def test_settings_are_fixed_from_initialize_to_close(folder):
    sim = simulator(folder)
    assert sim.getState() == []
    sim.initialize()
    with pytest.warns(UserWarning, match="setDiscretizedViewingAngles has no effect"):
        sim.setDiscretizedViewingAngles(True)
    sim.setCameraVFOV(0.1)
    assert (in_hall(sim).viewIndex, names(in_hall(sim))) == (0, ["hall", "north"])
    sim.close()
    sim.setDiscretizedViewingAngles(True)
    assert in_hall(sim).viewIndex == 12


def test_the_default_folder_is_connectivity_or_the_first_one_read(folder, monkeypatch):
    monkeypatch.chdir(folder)
    with pytest.raises(ValueError, match="setNavGraphPath"):
        in_hall(Simulator())
    for place in (folder.parent, folder):
        monkeypatch.chdir(place)
        assert names(in_hall(Simulator())) == ["hall", "north", "stairs"]


@pytest.mark.parametrize(
    ("call", "arguments", "errors", "message"),
    [
        ("makeAction", ([3], [0], [0]), [ValueError], "Invalid action index: 3 in environment 0 of 1"),
        ("makeAction", ([-1], [0], [0]), [ValueError, TypeError], "Invalid action index: -1"),
        ("makeAction", ([1.0], [0], [0]), [TypeError], "integer"),
        ("makeAction", (1, 0, 0), [TypeError], "Expected a list"),
        ("makeAction", ([1], [], [0]), [IndexError], "one for each agent"),
        ("makeAction", ([1], [nan], [0]), [ValueError], "finite"),
        ("newEpisode", (["flat"], ["cellar"], [1], [0]), [ValueError], "Could not find viewpointId: cellar"),
        ("newEpisode", (["flat"], ["excluded"], [1], [0]), [ValueError], "is excluded"),
        ("newEpisode", (["villa"], ["hall"], [1], [0]), [ValueError, IndexError], "villa_connectivity.json"),
        ("setRenderingEnabled", (True,), [NotImplementedError], "vlnkit features"),
        ("setDepthEnabled", (True,), [NotImplementedError], "rel_distance"),
    ],
)
def test_a_bad_call_is_refused_and_changes_nothing(folder, call, arguments, errors, message):
    state = in_hall(sim := simulator(folder))
    for error in errors:
        with pytest.raises(error, match=message):
            getattr(sim, call)(*arguments)
    assert (state.step, state.heading, names(state)) == (0, 0, ["hall", "north", "stairs"])


def test_there_is_no_image_to_read_and_no_action_before_an_episode(folder):
    with pytest.raises(RuntimeError, match="newEpisode must be called"):
        simulator(folder).makeAction([0], [0], [0])
    for image in ("rgb", "depth"):
        with pytest.raises(NotImplementedError, match="precomputed"):
            getattr(in_hall(simulator(folder)), image)


@pytest.mark.parametrize("text", ["", "[{", "[{}]", '{"a": 1}', "3"])
def test_a_broken_graph_is_named(folder, text):
    (folder / "flat_connectivity.json").write_text(text)
    with pytest.raises(ValueError, match=r"flat_connectivity\.json is not a connectivity file"):
        in_hall(simulator(folder))


def test_it_repeats_the_compiled_simulators_runs(real_root, reference):
    compared = 0
    for run in json.loads(gzip.decompress((reference / "simulator.json.gz").read_bytes())):
        sim = simulator(real_root / "connectivity", **{name[3:]: tuple(to) for name, to in run["settings"].items()})
        sim.initialize()
        for call in run["calls"]:
            getattr(sim, call["call"])(*call["args"])
            for state, recorded in zip(sim.getState(), call["states"], strict=True):
                places = [recorded.pop("location"), *recorded.pop("navigableLocations")]
                assert {name: getattr(state, name) for name in recorded} == pytest.approx(recorded, abs=1e-9)
                ours = [fields(location) for location in (state.location, *state.navigableLocations)]
                assert [[*one[:2], *(round(value, 6) for value in one[2:])] for one in ours] == places
                compared += 1
    assert compared == 4200
