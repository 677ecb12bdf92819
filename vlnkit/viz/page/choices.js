// One step of a walk: what the agent saw there, where it could go, and what it thought of each.

const UNLIKELY = 0.01; // places further off than a neighbour are listed from this probability
const PANORAMA_WIDTH = 1000; // pixels for a full turn
const PIN_WIDTH = 22; // pixels
const PINS_IN_A_STACK = 5;
const STOP = -1;

function momentOf(episode, walk, wantedStep) {
  const { viewpoints } = episode.house;
  const step = Math.min(wantedStep, walk.path.length - 1);
  const row = walk.path[step];
  const here = viewpoints[row];
  const facing = step ? bearing(viewpoints[walk.path[step - 1]], here) : (episode.heading * 180) / Math.PI;
  const turn = walk.decisions.findLastIndex(([at]) => at === step);
  const [, stop, moves = [], shares] = walk.decisions[turn] ?? [];
  const probabilities = new Map([[STOP, stop], ...moves.map((move, place) => [move, shares[place]])]);
  // A decision may aim several hops away. After its last one, an agent stops or goes back to do so.
  const nextStep = turn < 0 ? step + 1 : walk.decisions[turn + 1]?.[0];
  const taken = walk.path[nextStep] ?? STOP;

  const likely = moves.filter((move) => probabilities.get(move) >= UNLIKELY);
  const listed = new Set([...here.neighbours, ...likely, taken, ...(turn < 0 ? [] : [STOP])]);
  const choices = [...listed]
    .map((choice) => ({ row: choice, probability: probabilities.get(choice), taken: choice === taken }))
    .sort((one, other) => (other.probability ?? -1) - (one.probability ?? -1) || other.taken - one.taken);
  choices.filter((choice) => choice.row !== STOP).forEach((choice, place) => (choice.number = place + 1));
  const others = moves.filter((move) => !listed.has(move)).map((move) => probabilities.get(move));
  const unrecorded = Math.max(1 - stop - sum(shares ?? []), 0); // files leave out moves that are barred or rare
  const notes = walk.notes.slice(step, step < walk.path.length - 1 ? step + 1 : undefined);
  return { step, row, here, facing, choices, others, unrecorded, notes, decided: turn >= 0 };
}

function turnWords(angle) {
  const degrees = Math.round(wrapDegrees(angle));
  if (Math.abs(degrees) < 10) return "Ahead";
  if (Math.abs(degrees) > 170) return "Behind";
  return `${Math.abs(degrees)}° ${degrees < 0 ? "left" : "right"}`;
}

function percent(probability) {
  return `${(100 * probability).toFixed(1)}%`;
}

// A move with no recorded probability has at most what the recorded ones leave over.
function shareWords(probability, { unrecorded }) {
  if (probability !== undefined) return percent(probability);
  return unrecorded < 0.0005 ? percent(0) : `≤ ${percent(unrecorded)}`;
}

function describeChoice(episode, walk, { here, row: hereRow, facing, step }, row) {
  if (row === STOP) {
    const marks = [episode.goals.includes(hereRow) && "goal", episode.region.includes(hereRow) && "goal region"];
    return { words: "Stop", marks };
  }
  const there = episode.house.viewpoints[row];
  const offset = there.position.map((value, axis) => value - here.position[axis]);
  const climb = Math.abs(offset[2]) > 0.5 ? (offset[2] > 0 ? ", up" : ", down") : "";
  const view = here.views[here.neighbours.indexOf(row)];
  return {
    words: `${turnWords(bearing(here, there) - facing)}, ${Math.hypot(...offset).toFixed(1)} m${climb}`,
    marks: [episode.reference.includes(row) && "reference", walk.path.slice(0, step).includes(row) && "visited"],
    caption: view === undefined ? "Seen earlier, and not a neighbour" : here.captions?.[view],
  };
}

function drawChoices(episode, walk, moment) {
  const items = moment.choices.map(({ row, number, probability, taken }) => {
    const { words, marks, caption } = describeChoice(episode, walk, moment, row);
    return html(
      "li",
      { class: taken ? "taken" : undefined, style: `--share: ${probability ?? 0}` },
      html("span", { class: "pin", title: episode.house.viewpoints[row]?.id }, number ?? "■"),
      html(
        "span",
        { class: "what" },
        html("span", { class: "words" }, words),
        [taken && "taken", ...marks].map((mark) => mark && [" ", html("span", { class: `mark ${mark}` }, mark)]),
        caption && html("span", { class: "caption" }, caption),
      ),
      moment.decided && html("span", { class: "share" }, shareWords(probability, moment)),
    );
  });
  const { others } = moment;
  const asides = [others.length > 0 && `Other places on its map: ${percent(sum(others))}`, remark(walk, moment)];
  return [html("ol", { class: "choices" }, items), asides.map((text) => text && html("p", { class: "aside" }, text))];
}

// Explain a step that the probabilities alone do not.
function remark({ decisions, path }, { step, decided, choices }) {
  if (!decisions.length) return null;
  const [lastDecision] = decisions.at(-1);
  if (step > lastDecision) return "No decision here: it ends by going back to where it was likeliest to stop.";
  if (!decided) return "No decision here: it is on its way to a place that it chose earlier.";
  if (step < lastDecision) return null;
  const cut = !choices[0].taken && "This was its last decision, as at the step limit.";
  return [cut, step < path.length - 1 && "It then goes back to an earlier place."].filter(Boolean).join(" ");
}

// A full turn, with the way that the agent faces in the middle. The picture begins at heading -15 degrees.
function drawPanorama(episode, { here, facing, choices }) {
  if (!here.picture) return data.hasPictures && html("p", { class: "aside" }, "No picture of this viewpoint.");
  const left = (heading) => ((wrapDegrees(heading - facing) + 180) / 360) * PANORAMA_WIDTH;
  const placed = [];
  // A pin that would hide another goes above it, and from a full stack towards the middle.
  const spotAt = (x, tries = 0) => {
    const shift = Math.floor(tries / PINS_IN_A_STACK) * (x < PANORAMA_WIDTH / 2 ? PIN_WIDTH : -PIN_WIDTH);
    const spot = { x: x + shift, lift: (tries % PINS_IN_A_STACK) * PIN_WIDTH };
    const hides = (other) => other.lift === spot.lift && Math.abs(other.x - spot.x) < PIN_WIDTH;
    return placed.some(hides) ? spotAt(x, tries + 1) : spot;
  };
  const pins = choices
    .filter(({ row }) => here.neighbours.includes(row))
    .map(({ row, number, taken }) => {
      const x = left(bearing(here, episode.house.viewpoints[row]));
      const spot = spotAt(clamp(x, PIN_WIDTH, PANORAMA_WIDTH - PIN_WIDTH));
      placed.push(spot);
      const style = `left: ${spot.x}px; margin-top: ${-spot.lift}px`;
      return html("span", { class: taken ? "pin taken" : "pin", style }, number);
    });
  const picture = `background-image: url(${here.picture}); background-position-x: ${left(-15)}px`;
  const style = `width: ${PANORAMA_WIDTH}px; ${picture}`;
  return html("div", { class: "panorama", tabindex: 0, "aria-label": "Panorama" }, html("div", { style }, pins));
}

function drawCaptions({ here, facing }) {
  if (!here.captions) return null;
  const ahead = Math.round(facing / 30);
  const rows = Array.from({ length: 12 }, (_, turn) => {
    const column = (((ahead + turn) % 12) + 12) % 12;
    const cells = [24, 12, 0].map((first) => html("td", {}, here.captions[first + column]));
    return html("tr", {}, html("th", {}, turnWords(30 * turn)), cells);
  });
  const headings = html(
    "tr",
    {},
    ["", "Up", "Level", "Down"].map((name) => html("th", {}, name)),
  );
  const click = (event) => {
    event.preventDefault();
    change({ captions: Number(!state.captions) });
  };
  const summary = html("summary", { click }, "Captions of all 36 views");
  return html("details", { open: state.captions ? "" : undefined }, summary, html("table", {}, headings, rows));
}
