// One floor of a house from above, with +y up and both axes at one scale.

// A phone's map has fewer units, so that its marks and text stay as large.
const MAP = { width: innerWidth < 640 ? 360 : 480, height: 380, padding: 32, marginMetres: 2.5, scaleBarMetres: 3 };

// Give each viewpoint's place on the map. Both runs, and all steps and floors, share it.
function projection(episode, wholeHouse) {
  const { viewpoints } = episode.house;
  const rows = new Set([episode.reference, episode.goals, ...episode.walks.map((walk) => walk?.path ?? [])].flat());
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

function drawMap(episode, walk, moment, { floor, wholeHouse, goToStep }) {
  const { viewpoints } = episode.house;
  const { places, scale } = projection(episode, wholeHouse);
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
    const step = walk.path.indexOf(row);
    const jump = step < 0 ? {} : { class: "passed", click: () => goToStep(step) };
    return svg("circle", { r: 9, ...jump }, svg("title", {}, viewpoints[row].id));
  };
  const choice = ({ row, number, probability }) => [
    probability > 0 && at(row, "chance", svg("circle", { r: 8 + 18 * Math.sqrt(probability) })),
    at(row, row === walk.path.at(-1) ? "pin stopped" : "pin", svg("circle", { r: 8 }), svg("text", { y: 3.8 }, number)),
  ];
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
    route("reference", episode.reference),
    route("walked", walk.path),
    route("so-far", walk.path.slice(0, moment.step + 1)),
    svg("g", { class: "stairs" }, stairs),
    at(walk.path[0], "start", svg("circle", { r: 12 })),
    episode.goals.map((row) => at(row, "goal", svg("rect", { x: -12, y: -12, width: 24, height: 24, rx: 2 }))),
    at(walk.path.at(-1), "stop", svg("circle", { r: 6 })),
    moment.choices.filter(({ number }) => number).map(choice),
    rows.map((row) => viewpoints[row].label && at(row, "label", svg("text", { y: -17 }, viewpoints[row].label))),
    at(moment.row, "agent", svg("path", { d: "M0-13L9 10L0 5L-9 10Z", transform: `rotate(${moment.facing})` })),
    rows.map((row) => at(row, "target", target(row))),
    svg("path", { class: "scale", d: `M14 ${MAP.height - 14}h${bar}` }),
    svg("text", { class: "scale", x: 20 + bar, y: MAP.height - 10 }, `${MAP.scaleBarMetres} m`),
  );
}
