// Draw the scores, and wire up the controls and the keys.

function drawTable({ title, headings, rows }) {
  const row = ([name, ...cells]) => {
    const run = !title && runs.find((one) => one.name === name);
    return html(
      "tr",
      {},
      html("th", { scope: "row" }, run && runTag(run), name),
      cells.map((cell) => html("td", {}, cell)),
    );
  };
  const head = html(
    "tr",
    {},
    html("th", {}, title),
    headings.map((heading) => html("th", { scope: "col" }, heading)),
  );
  const table = html("table", {}, html("thead", {}, head), html("tbody", {}, rows.map(row)));
  return html("div", { class: "scores" }, table);
}

function drawWarning(run) {
  const count = run.walks.filter((walk) => walk?.preExplored).length;
  const text =
    ` In ${counted(count)} of the episodes of ${run.name}, the agent had trained on paths generated in the house. ` +
    "Such scores do not compare with those in unseen houses.";
  return count > 0 && html("p", { class: "warning" }, preExploredBadge(), text);
}

function offer(id, names, chosen = 0) {
  fill(
    byId(id),
    { change: () => updateList({ keepEpisode: id === "score" }) },
    names.map(([value, name]) => html("option", { value }, name)),
  );
  byId(id).selectedIndex = chosen;
}

function followLink(hash) {
  const linked = episodes.find(({ id }) => `#${encodeURIComponent(id)}` === hash);
  if (linked) choose(linked);
}

function onKey(event) {
  const { key, target } = event;
  const page = Math.floor(byId("list").clientHeight / ROW_HEIGHT) - 1;
  const rows = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity };
  const anywhere = {
    j: () => moveInList(1),
    k: () => moveInList(-1),
    "/": () => byId("search").select(),
    ArrowLeft: () => goToStep(shown.step - 1),
    ArrowRight: () => goToStep(shown.step + 1),
  };
  let action = anywhere[key];
  if (target === byId("search")) action = ["Enter", "ArrowDown"].includes(key) && (() => byId("list").focus());
  else if (target === byId("list") && key in rows) action = () => moveInList(rows[key]);
  else if (target.matches("select, .panorama") && key.startsWith("Arrow")) return;
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
}

document.body.classList.toggle("comparing", comparing);
byId("list").style.setProperty(
  "--id-length",
  episodes.reduce((most, { id }) => Math.max(most, id.length), 0),
);
fill(byId("summary"), {}, data.summary);
fill(byId("tables"), {}, data.tables.map(drawTable), runs.map(drawWarning));
offer(
  "outcome",
  filters.map(({ name, count }, place) => [place, place ? `${name} (${counted(count)})` : name]),
);
const houseOptions = data.houses.map(({ name }, place) => [place, name]).sort(([, a], [, b]) => collator.compare(a, b));
offer("house", [["all", "All houses"], ...houseOptions]);
const scoreOptions = [...data.scores.map(({ heading }, place) => [place, heading]), ["steps", "Steps"]];
offer(
  "score",
  scoreOptions,
  Math.max(
    data.scores.findIndex(({ key }) => key === "spl"),
    0,
  ),
);

byId("search").addEventListener("input", () => updateList());
byId("list").addEventListener("scroll", drawRows);
byId("step").addEventListener("input", (event) => goToStep(Number(event.target.value)));
byId("back").addEventListener("click", () => goToStep(shown.step - 1));
byId("forward").addEventListener("click", () => goToStep(shown.step + 1));
byId("whole").addEventListener("change", drawRuns);
addEventListener("keydown", onKey);
addEventListener("resize", drawRows);
addEventListener("hashchange", () => followLink(location.hash));

const link = location.hash; // which choosing the first episode replaces
updateList();
followLink(link);
