// The chosen episode: its instruction, and each run's walk at the chosen step.

function drawTask(episode) {
  for (const id of ["stepper", "runs", "legend"]) byId(id).hidden = !episode;
  if (!episode) {
    const why = state.episode ? `This report has no episode ${state.episode}.` : "No episode matches.";
    return fill(byId("task"), {}, html("p", { class: "instruction", role: "alert" }, why));
  }
  const { id, house, language, text, hint, dialogue, notes } = episode;
  const labelled = (kind) => (pair) => html("p", { class: kind }, html("span", {}, `${pair[0]}: `), pair[1]);
  const said = dialogue.length
    ? [hint, dialogue.map(labelled("turn"))]
    : (text ?? html("i", {}, "The annotation file has only token ids."));
  fill(
    byId("task"),
    {},
    html("h2", {}, id, " ", html("small", {}, `in ${house.name}`, languages.length > 1 && language && `, ${language}`)),
    html("div", { class: "instruction", lang: language ?? undefined, dir: "auto" }, said),
    notes.map(labelled("note")),
  );
  byId("region").hidden = !episode.region.length;
}

function drawRuns(episode) {
  Object.assign(byId("step"), { max: lastStep(episode), value: chosenStep(episode) });
  byId("whole").checked = Boolean(state.whole);
  redraw(
    byId("runs"),
    runs.map((run) => drawRun(episode, run)),
  );
  for (const panorama of document.querySelectorAll(".panorama")) {
    const centre = panorama.querySelector(".taken")?.offsetLeft ?? PANORAMA_WIDTH / 2;
    panorama.scrollLeft = centre - panorama.clientWidth / 2;
  }
}

function drawRun(episode, run) {
  const walk = episode.walks[run.number];
  const moment = momentOf(episode, walk, chosenStep(episode));
  const floors = [...new Set(episode.house.viewpoints.map(({ floor }) => floor))].sort((one, other) => other - one);
  const floor = floors.find((one) => one + 1 === Number(state.floor)) ?? moment.here.floor;
  const place = html("small", { title: moment.here.id }, moment.here.label ?? moment.here.id);
  return html(
    "article",
    { class: `run-${run.letter}` },
    html("div", { class: "result" }, comparing && html("h3", {}, runTag(run), run.name), drawResult(walk)),
    html("div", { class: "map" }, drawMap(episode, walk, moment, floor), drawFloors(episode, floors, floor)),
    html(
      "div",
      { class: "moment" },
      html("h4", {}, `Step ${moment.step} of ${walk.path.length - 1} `, place),
      moment.notes.map((text) => text && html("blockquote", { dir: "auto" }, text)),
      drawPanorama(episode, moment),
      drawChoices(episode, walk, moment),
      drawCaptions(moment),
    ),
  );
}

function drawResult(walk) {
  const implied = judged(walk) ? [...data.successScores, "osr"] : []; // by the outcome
  const shown = data.scores.filter(({ key }) => key in walk.scores && !implied.includes(key));
  return html(
    "p",
    {},
    (judged(walk) || !shown.length) && outcomeBadge(walk.outcome),
    walk.preExplored && preExploredBadge(),
    walk.unanswered > 0 && html("span", { class: "badge" }, plural(walk.unanswered, "unanswered step")),
    shown.map(({ key, heading }) => html("span", {}, html("small", {}, heading), " ", figure(walk.scores[key]))),
    walk.object && html("span", {}, walk.object),
  );
}

function drawFloors(episode, floors, current) {
  if (floors.length < 2) return null;
  const rows = [episode.reference, ...episode.walks.map((walk) => walk.path)].flat();
  const used = new Set(rows.map((row) => episode.house.viewpoints[row].floor));
  const button = (floor) => {
    const look = { "aria-pressed": floor === current, class: used.has(floor) ? "used" : undefined };
    const click = () => change({ floor: floor + 1 });
    return html("button", { ...look, "aria-label": `Floor ${floor + 1}`, click }, floor + 1);
  };
  return html("div", { class: "floors" }, html("small", {}, "Floor"), floors.map(button));
}
