// One floor of a house from above, with +y up and both axes at one scale.

// A narrow map has fewer units, so that its marks and text stay as large. Two maps are low, to leave room below.
const MAP = {
  width: innerWidth < 640 ? 340 : comparing ? 400 : 480,
  height: comparing ? 270 : 380,
  padding: 26,
  marginMetres: 2.5,
  scaleBarMetres: 3,
};
const PIN_RADIUS = 8;

// Give each viewpoint's place on the map. Both runs, and all steps and floors, share it.
function projection(episode, wholeHouse) {
  const { viewpoints } = episode.house;
  const walked = episode.walks.map((walk) => walk.path);
  const rows = new Set([episode.reference, episode.goals, episode.region, ...walked].flat());
  const framed = wholeHouse ? viewpoints : [...rows].map((row) => viewpoints[row]);
  const [x, y] = [0, 1].map((axis) => {
    const values = framed.map((viewpoint) => viewpoint.position[axis]);
    const [low, high] = [Math.min(...values), Math.max(...values)];
    return { middle: (low + high) / 2, span: high - low + MAP.marginMetres };
  });
  const fitting = Math.min((MAP.width - 2 * MAP.padding) / x.span, (MAP.height - 2 * MAP.padding) / y.span);
  const scale = Math.min(fitting, MAP.height / (3 * MAP.scaleBarMetres));
  const places = viewpoints.map(({ position }) => [
    MAP.width / 2 + (position[0] - x.middle) * scale,
    MAP.height / 2 - (position[1] - y.middle) * scale,
  ]);
  return { places, scale };
}

// Give each pin the free spot nearest to its place: inside the map, and clear of the agent and the pins before it.
function spotsFor(places, agent) {
  const gap = 2 * PIN_RADIUS + 2;
  const inside = ([x, y]) => [clamp(x, gap, MAP.width - gap), clamp(y, gap, MAP.height - gap)];
  const taken = [agent];
  const free = ([x, y]) => taken.every(([otherX, otherY]) => Math.hypot(x - otherX, y - otherY) >= gap);
  for (const [x, y] of places.map(inside)) {
    const spiral = (turn) => inside([x + turn * Math.cos(turn), y + turn * Math.sin(turn)]);
    let turn = 0;
    while (turn < MAP.width && !free(spiral(turn))) turn += 0.25;
    taken.push(spiral(turn));
  }
  return taken.slice(1);
}

// A click on a viewpoint goes to the walk's next visit there, and after the last to the first.
function nextVisit(path, row, step) {
  const later = path.indexOf(row, step + 1);
  return later < 0 ? path.indexOf(row) : later;
}

function drawMap(episode, walk, moment, floor) {
  const { viewpoints } = episode.house;
  const { places, scale } = projection(episode, state.whole);
  const onFloor = (row) => viewpoints[row].floor === floor;
  const rows = [...viewpoints.keys()].filter(onFloor);
  const hopsOf = (path) => path.slice(1).map((row, step) => [path[step], row]);
  const lines = (name, hops) =>
    svg("path", { class: name, d: hops.map(([from, to]) => `M${places[from]}L${places[to]}`).join("") });
  const route = (name, path) => [
    lines(
      `${name} elsewhere`,
      hopsOf(path).filter((hop) => !hop.some(onFloor)),
    ),
    lines(
      name,
      hopsOf(path).filter((hop) => hop.some(onFloor)),
    ),
  ];
  const at = (row, name, ...shapes) =>
    svg("g", { class: onFloor(row) ? name : `${name} elsewhere`, transform: `translate(${places[row]})` }, shapes);
  const target = (row) => {
    const step = nextVisit(walk.path, row, moment.step);
    const jump = step < 0 ? {} : { class: "passed", click: () => goToStep(step) };
    return svg("circle", { r: 9, ...jump }, svg("title", {}, viewpoints[row].id));
  };
  const pinned = moment.choices.filter(({ number }) => number);
  const spots = spotsFor(
    pinned.map(({ row }) => places[row]),
    places[moment.row],
  );
  const chance = ({ row, probability }) =>
    probability > 0 && at(row, "chance", svg("circle", { r: 8 + 18 * Math.sqrt(probability) }));
  const leader = ({ row }, place) => svg("path", { class: "leader", d: `M${spots[place]}L${places[row]}` });
  const pin = ({ row, number }, place) => {
    const kinds = ["pin", row === walk.path.at(-1) && "stopped", !onFloor(row) && "elsewhere"].filter(Boolean);
    const shapes = [svg("circle", { r: PIN_RADIUS }), svg("text", { y: 3.8 }, number)];
    return svg("g", { class: kinds.join(" "), transform: `translate(${spots[place]})` }, shapes);
  };
  const stairs = hopsOf(walk.path)
    .filter(([from, to]) => onFloor(from) && !onFloor(to))
    .map(([, to]) => svg("text", { x: places[to][0], y: places[to][1] + 21 }, `to floor ${viewpoints[to].floor + 1}`));
  const bar = MAP.scaleBarMetres * scale;

  return svg(
    "svg",
    { viewBox: `0 0 ${MAP.width} ${MAP.height}`, role: "img", "aria-label": `Floor ${floor + 1} from above` },
    lines(
      "edges",
      rows.flatMap((row) => viewpoints[row].neighbours.filter(onFloor).map((other) => [row, other])),
    ),
    lines(
      "viewpoints",
      rows.map((row) => [row, row]),
    ),
    episode.region.map((row) => at(row, "region", svg("circle", { r: 15 }))),
    route("reference", episode.reference),
    route("walked", walk.path),
    route("so-far", walk.path.slice(0, moment.step + 1)),
    svg("g", { class: "stairs" }, stairs),
    at(walk.path[0], "start", svg("circle", { r: 12 })),
    episode.goals.map((row) => at(row, "goal", svg("rect", { x: -12, y: -12, width: 24, height: 24, rx: 2 }))),
    at(walk.path.at(-1), "stop", svg("circle", { r: 6 })),
    pinned.map(chance),
    pinned.map(leader),
    rows.map((row) => viewpoints[row].label && at(row, "label", svg("text", { y: -17 }, viewpoints[row].label))),
    pinned.map(pin),
    at(moment.row, "agent", svg("path", { d: "M0-13L9 10L0 5L-9 10Z", transform: `rotate(${moment.facing})` })),
    rows.map((row) => at(row, "target", target(row))),
    svg("path", { class: "scale", d: `M14 ${MAP.height - 14}h${bar}` }),
    svg("text", { class: "scale", x: 20 + bar, y: MAP.height - 10 }, `${MAP.scaleBarMetres} m`),
  );
}
