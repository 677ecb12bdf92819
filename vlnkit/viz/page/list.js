// The table of episodes. Only the rows in sight exist, so its cost does not grow with the split.

const ROW_HEIGHT = 32;
const list = { matches: episodes, sortedBy: null, descending: false };
const collator = new Intl.Collator("en", { numeric: true });
const succeeded = (walk) => walk.scores.sr > 0;

function outcomeFilters() {
  const both = (test) => (episode) => episode.walks.every(Boolean) && test(...episode.walks);
  const scored = (test) => both((a, b) => "sr" in a.scores && test(succeeded(a), succeeded(b)));
  const compared = [
    ["Only A succeeds", scored((a, b) => a && !b)],
    ["Only B succeeds", scored((a, b) => !a && b)],
    ["Both succeed", scored((a, b) => a && b)],
    ["Neither succeeds", scored((a, b) => !a && !b)],
    ["The walks differ", both((a, b) => a.path.join() !== b.path.join())],
  ];
  const ofRun = ({ number, letter }) =>
    [
      ["Any failure", (walk) => walk.scores.sr === 0],
      ...Object.entries(data.outcomes).map(([key, name]) => [name, (walk) => walk.outcome === key]),
      ["Pre-explored", (walk) => walk.preExplored],
    ].map(([name, test]) => [
      comparing ? `${letter}: ${name}` : name,
      ({ walks }) => walks[number] && test(walks[number]),
    ]);
  return [["All outcomes", () => true], ...(comparing ? compared : []), ...runs.flatMap(ofRun)]
    .map(([name, test]) => ({ name, test, count: episodes.filter(test).length }))
    .filter(({ count }) => count);
}

const filters = outcomeFilters();

function columns() {
  const { key, heading } = data.scores[byId("score").value] ?? { heading: "Steps" };
  const value = (walk) => (key ? walk?.scores[key] : walk ? walk.path.length - 1 : undefined);
  const text = (number) => (Number.isFinite(number) ? number.toFixed(key ? 1 : 0) : "–");
  const order = Object.keys(data.outcomes);
  const marked = (walk, cell) => [cell, walk.preExplored && preExploredBadge("*")];
  const ofRun = ({ number, letter }) => ({
    name: letter,
    kind: "run",
    value: ({ walks }) => value(walks[number]),
    cell: ({ walks: { [number]: walk } }) => (walk ? marked(walk, outcomeBadge(walk.outcome, text(value(walk)))) : "–"),
  });
  const gain = ({ walks: [a, b] }) => value(b) - value(a);
  const compared = [
    ...runs.map(ofRun),
    {
      name: "B − A",
      kind: "number",
      value: gain,
      cell: (episode) => (gain(episode) > 0 ? "+" : "") + text(gain(episode)),
    },
  ];
  const alone = [
    {
      name: "Outcome",
      kind: "verdict",
      value: ({ walks: [walk] }) => order.indexOf(walk.outcome),
      cell: ({ walks: [walk] }) =>
        marked(walk, outcomeBadge(walk.outcome, html("span", {}, data.outcomes[walk.outcome]))),
    },
    {
      name: heading,
      kind: "number",
      value: ({ walks }) => value(walks[0]),
      cell: ({ walks }) => text(value(walks[0])),
    },
  ];
  return [
    { name: "Episode", kind: "id", value: ({ id }) => id },
    { name: "Instruction", kind: "text", value: (episode) => episode.text?.trim() ?? "" },
    ...(comparing ? compared : alone),
  ];
}

function sorted(matches) {
  if (list.sortedBy === null) return matches;
  const { value } = columns()[list.sortedBy];
  const keyed = matches.map((episode) => ({ episode, key: value(episode) }));
  const known = ({ key }) => typeof key === "string" || Number.isFinite(key);
  const compare = (one, other) => (typeof one === "string" ? collator.compare(one, other) : one - other);
  const sign = list.descending ? -1 : 1;
  const ranked = keyed.filter(known).sort((one, other) => sign * compare(one.key, other.key));
  return [...ranked, ...keyed.filter((entry) => !known(entry))].map(({ episode }) => episode);
}

function findMatches() {
  // Every word must occur, and words in quotes must occur together.
  const terms = [
    ...byId("search")
      .value.toLowerCase()
      .matchAll(/"([^"]*)"?|(\S+)/g),
  ].map((term) => term[1] ?? term[2]);
  const house = data.houses[byId("house").value];
  const { test } = filters[byId("outcome").value];
  const says = (episode) => {
    episode.words ??= [episode.id, episode.house.name, episode.text, ...episode.notes.map(([, text]) => text)]
      .join(" ")
      .replace(/\s+/g, " ")
      .toLowerCase();
    return terms.every((term) => episode.words.includes(term));
  };
  return episodes.filter(
    (episode) => (!house || episode.house === house) && test(episode) && (!terms.length || says(episode)),
  );
}

function updateList({ keepEpisode = false } = {}) {
  list.matches = sorted(findMatches());
  byId("list").setAttribute("aria-rowcount", list.matches.length + 1);
  byId("rows").style.height = `${list.matches.length * ROW_HEIGHT}px`;
  drawColumns();
  drawCount();
  choose(keepEpisode ? shown.episode : list.matches[0]);
}

function drawColumns() {
  const focus = [...byId("columns").querySelectorAll("button")].indexOf(document.activeElement);
  const header = ({ name, kind }, number) => {
    const click = () => {
      Object.assign(list, { descending: list.sortedBy === number && !list.descending, sortedBy: number });
      updateList();
    };
    const order = list.sortedBy === number ? (list.descending ? "descending" : "ascending") : "none";
    return html("div", { role: "columnheader", class: kind, "aria-sort": order }, html("button", { click }, name));
  };
  fill(byId("columns"), {}, columns().map(header)).querySelectorAll("button")[focus]?.focus();
}

// Say how many episodes match, and how each run did on just those.
function drawCount() {
  const { matches } = list;
  const all = `${counted(episodes.length)} episode${episodes.length === 1 ? "" : "s"}`;
  const picked = data.scores.filter(({ key }, place) => key === "sr" || String(place) === byId("score").value);
  const means = runs.map((run) => {
    const rows = matches
      .map(({ walks }) => walks[run.number]?.scores)
      .filter((scores) => scores && picked[0]?.key in scores);
    const mean = (key) => rows.reduce((sum, scores) => sum + scores[key], 0) / rows.length;
    const text = picked.map(({ key, heading }) => `${heading} ${mean(key).toFixed(1)}`).join(", ");
    return rows.length > 0 && html("span", {}, runTag(run), text);
  });
  const count = matches.length < episodes.length ? `${counted(matches.length)} of ${all}` : all;
  fill(byId("count"), {}, html("span", {}, count), means);
}

function drawRows() {
  const { scrollTop, clientHeight } = byId("list");
  const first = Math.max(Math.floor(scrollTop / ROW_HEIGHT) - 8, 0);
  const inSight = list.matches.slice(first, Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT) + 8);
  const cells = columns();
  const rows = inSight.map((episode, place) =>
    html(
      "div",
      {
        role: "row",
        id: `row-${episode.number}`,
        "aria-rowindex": first + place + 2,
        "aria-selected": episode === shown.episode,
        style: `top: ${(first + place) * ROW_HEIGHT}px`,
        click: () => choose(episode),
      },
      cells.map(({ kind, value, cell = value }) => html("div", { role: "gridcell", class: kind }, cell(episode))),
    ),
  );
  fill(byId("rows"), {}, rows);
}

function choose(episode) {
  showEpisode(episode);
  const view = byId("list");
  const top = list.matches.indexOf(episode) * ROW_HEIGHT;
  view.scrollTop = clamp(view.scrollTop, top + 2 * ROW_HEIGHT - view.clientHeight, top); // the header covers a row
  view.setAttribute("aria-activedescendant", episode ? `row-${episode.number}` : "");
  drawRows();
  // A notebook's frame has no address of its own.
  if (episode && location.protocol !== "about:") history.replaceState(null, "", `#${encodeURIComponent(episode.id)}`);
}

function moveInList(rows) {
  choose(list.matches[clamp(list.matches.indexOf(shown.episode) + rows, 0, list.matches.length - 1)]);
}
