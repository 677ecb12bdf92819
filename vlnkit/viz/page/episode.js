// The chosen episode: its instruction, and each run's walk at the chosen step.

const shown = { episode: null, step: 0, floor: null, captionsOpen: false }; // without a floor, maps follow the agent

function showEpisode(episode) {
  Object.assign(shown, { episode, step: 0, floor: null });
  byId("episode").hidden = !episode;
  if (!episode) return;
  fill(
    byId("task"),
    {},
    html("h2", {}, episode.id, " ", html("small", {}, `in ${episode.house.name}`)),
    html("p", { class: "instruction" }, episode.text ?? html("i", {}, "The annotation file has only token ids.")),
    episode.notes.map(([name, text]) => html("p", { class: "note" }, html("span", {}, `${name}: `), text)),
  );
  byId("step").max = Math.max(...episode.walks.map((walk) => walk?.path.length ?? 0)) - 1;
  goToStep(0);
}

function goToStep(step) {
  if (!shown.episode) return;
  Object.assign(shown, { step: clamp(step, 0, Number(byId("step").max)), floor: null });
  byId("step").value = shown.step;
  drawRuns();
}

function drawRuns() {
  const focused = () => [...byId("runs").querySelectorAll("[data-focus], .panorama")];
  const focus = focused().indexOf(document.activeElement);
  fill(byId("runs"), {}, runs.map(drawRun));
  focused()[focus]?.focus({ preventScroll: true });
  for (const panorama of document.querySelectorAll(".panorama")) {
    const centre = panorama.querySelector(".taken")?.offsetLeft ?? PANORAMA_WIDTH / 2;
    panorama.scrollLeft = centre - panorama.clientWidth / 2;
  }
}

function drawRun(run) {
  const { episode } = shown;
  const walk = episode.walks[run.number];
  const name = comparing && html("h3", { title: run.name }, runTag(run), run.name);
  const article = (...parts) => html("article", { class: `run-${run.letter}` }, parts);
  if (!walk) return article(html("div", { class: "result" }, name, html("p", { class: "aside" }, "Not in this file.")));

  const moment = momentOf(episode, walk, shown.step);
  const floor = shown.floor ?? moment.here.floor;
  const map = drawMap(episode, walk, moment, { floor, wholeHouse: byId("whole").checked, goToStep });
  const place = html("small", { title: moment.here.id }, moment.here.label ?? moment.here.id);
  return article(
    html("div", { class: "result" }, name, drawResult(walk)),
    html("div", { class: "map" }, map, drawFloors(episode, floor), byId("legend").content.cloneNode(true)),
    html(
      "div",
      { class: "moment" },
      html("h4", {}, `Step ${moment.step} of ${walk.path.length - 1} `, place),
      drawPanorama(episode, moment),
      drawChoices(episode, walk, moment),
      drawCaptions(moment, { open: shown.captionsOpen, toggle: (event) => (shown.captionsOpen = event.target.open) }),
    ),
  );
}

function drawResult(walk) {
  const implied = ["sr", "osr", "rgs", "det_sr"]; // by the outcome
  const scores = data.scores.filter(({ key }) => key in walk.scores && !implied.includes(key));
  return html(
    "p",
    {},
    outcomeBadge(walk.outcome),
    walk.preExplored && preExploredBadge(),
    scores.map(({ key, heading }) => html("span", {}, html("small", {}, heading), " ", walk.scores[key]?.toFixed(1))),
    walk.object && html("span", {}, walk.object),
  );
}

function drawFloors(episode, current) {
  const { viewpoints } = episode.house;
  const floors = [...new Set(viewpoints.map(({ floor }) => floor))].sort((one, other) => other - one);
  if (floors.length < 2) return null;
  const rows = [episode.reference, ...episode.walks.map((walk) => walk?.path ?? [])].flat();
  const used = new Set(rows.map((row) => viewpoints[row].floor));
  const button = (floor) => {
    const click = () => {
      shown.floor = floor;
      drawRuns();
    };
    const state = { "aria-pressed": floor === current, class: used.has(floor) ? "used" : undefined };
    return html("button", { ...state, "aria-label": `Floor ${floor + 1}`, "data-focus": "floor", click }, floor + 1);
  };
  return html("div", { class: "floors" }, html("small", {}, "Floor"), floors.map(button));
}
