// The table of episodes. Only the rows in sight exist, so its cost does not grow with the split.

const ROW_HEIGHT = 32;
const hasOutcomes = episodes.some(({ walks }) => walks.some(judged));

function columns() {
  const { key, heading } = chosenScore();
  const value = (walk) => (key ? walk.scores[key] : walk.path.length - 1);
  const text = (number, signed) => figure(number, key ? 1 : 0, signed);
  const order = Object.keys(data.outcomes);
  const badged = (walk, cell) => [outcomeBadge(walk.outcome, cell), walk.preExplored && preExploredBadge("*")];
  const ofRun = ({ number, letter }) => ({
    key: letter.toLowerCase(),
    name: letter,
    kind: "run",
    value: ({ walks }) => value(walks[number]),
    cell: ({ walks }) => badged(walks[number], text(value(walks[number]))),
  });
  const gain = ({ walks: [a, b] }) => value(b) - value(a);
  const compared = [
    ...runs.map(ofRun),
    { key: "difference", name: "B − A", kind: "number", value: gain, cell: (episode) => text(gain(episode), true) },
  ];
  const verdict = {
    key: "outcome",
    name: "Outcome",
    kind: "verdict",
    value: ({ walks: [walk] }) => order.indexOf(walk.outcome),
    cell: ({ walks: [walk] }) => badged(walk, html("span", {}, data.outcomes[walk.outcome])),
  };
  const score = {
    key: "score",
    name: heading,
    kind: "number",
    value: ({ walks }) => value(walks[0]),
    cell: ({ walks }) => text(value(walks[0])),
  };
  return [
    { key: "id", name: "Episode", kind: "id", value: ({ id }) => id },
    { key: "text", name: "Instruction", kind: "text", value: (episode) => episode.text?.trim() ?? "" },
    ...(comparing ? compared : hasOutcomes ? [verdict, score] : [score]),
  ];
}

const sortSign = ({ key }) => (state.sort === key ? 1 : state.sort === `-${key}` ? -1 : 0);

function sorted(matches) {
  const column = columns().find(sortSign);
  if (!column) return matches;
  const keyed = matches.map((episode) => ({ episode, key: column.value(episode) }));
  const known = ({ key }) => typeof key === "string" || Number.isFinite(key);
  const compare = (one, other) => (typeof one === "string" ? collator.compare(one, other) : one - other);
  const sign = sortSign(column);
  const ranked = keyed.filter(known).sort((one, other) => sign * compare(one.key, other.key));
  return [...ranked, ...keyed.filter((entry) => !known(entry))].map(({ episode }) => episode);
}

function drawList() {
  const { matches } = selection();
  byId("list").setAttribute("aria-rowcount", matches.length + 1);
  byId("list").style.setProperty("--score-length", comparing ? 5 : chosenScore().heading.length);
  byId("rows").style.height = `${matches.length * ROW_HEIGHT}px`;
  drawColumns();
  drawCount(matches);
}

function drawColumns() {
  const header = (column) => {
    const sign = sortSign(column);
    const click = () => changeList({ sort: sign > 0 ? `-${column.key}` : column.key });
    const order = ["descending", "none", "ascending"][sign + 1];
    const button = html("button", { click, title: column.name }, html("span", {}, column.name));
    return html("div", { role: "columnheader", class: column.kind, "aria-sort": order }, button);
  };
  redraw(byId("columns"), columns().map(header));
}

// Say how many episodes match, and how each run did on just those.
function drawCount(matches) {
  const all = plural(episodes.length, "episode");
  const picked = data.scores.filter(({ key }) => data.successScores.includes(key) || key === chosenScore().key);
  const means = runs.map((run) => {
    const walks = matches.map((episode) => episode.walks[run.number]);
    const scored = walks.filter((walk) => Object.keys(walk.scores).length);
    const mean = (key) => sum(scored.map((walk) => walk.scores[key])) / scored.length;
    const text = picked.map(({ key, heading }) => `${heading} ${figure(mean(key))}`).join(", ");
    const mark = walks.some((walk) => walk.preExplored) && [" ", preExploredBadge()];
    return scored.length > 0 && text && html("span", {}, runTag(run), text, mark);
  });
  const count = matches.length < episodes.length ? `${counted(matches.length)} of ${all}` : all;
  fill(byId("count"), {}, html("span", {}, count), means);
}

function drawRows() {
  const { scrollTop, clientHeight } = byId("list");
  const first = Math.max(Math.floor(scrollTop / ROW_HEIGHT) - 8, 0);
  const inSight = selection().matches.slice(first, Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT) + 8);
  const [cells, chosen] = [columns(), chosenEpisode()];
  const rows = inSight.map((episode, place) =>
    html(
      "div",
      {
        role: "row",
        id: `row-${episode.number}`,
        "aria-rowindex": first + place + 2,
        "aria-selected": episode === chosen,
        style: `top: ${(first + place) * ROW_HEIGHT}px`,
        click: () => goToEpisode(episode),
      },
      cells.map(({ kind, value, cell = value }) => html("div", { role: "gridcell", class: kind }, cell(episode))),
    ),
  );
  fill(byId("rows"), {}, rows);
}

function revealRow(episode) {
  const view = byId("list");
  const top = selection().matches.indexOf(episode) * ROW_HEIGHT;
  view.scrollTop = clamp(view.scrollTop, top + 2 * ROW_HEIGHT - view.clientHeight, top); // the header covers a row
  view.setAttribute("aria-activedescendant", top < 0 ? "" : `row-${episode.number}`);
  drawRows();
}

function moveInList(rows, remembered) {
  const { matches } = selection();
  goToEpisode(matches[clamp(matches.indexOf(chosenEpisode()) + rows, 0, matches.length - 1)], remembered);
}
