// Draw the page from the state, and wire up the controls and the keys.

let drawn = {}; // so that a step leaves the list and a long instruction scrolled as they are

function render() {
  const now = { list: selection(), episode: chosenEpisode() };
  if (now.list !== drawn.list) {
    drawMenus();
    drawList();
  }
  if (now.episode !== drawn.episode || !now.episode) drawTask(now.episode);
  if (now.list !== drawn.list || now.episode !== drawn.episode) revealRow(now.episode);
  if (now.episode) drawRuns(now.episode);
  drawn = now;
}

function stepBy(steps) {
  if (chosenEpisode()) goToStep(chosenStep(chosenEpisode()) + steps);
}

function onKey(event) {
  const { key, target } = event;
  const page = Math.floor(byId("list").clientHeight / ROW_HEIGHT) - 1;
  const rows = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity };
  const move = (by) => () => moveInList(by, !event.repeat); // a held key is one entry in the history
  const anywhere = {
    j: move(1),
    k: move(-1),
    "/": () => byId("search").select(),
    arrowleft: () => stepBy(-1),
    arrowright: () => stepBy(1),
  };
  let action = anywhere[key.toLowerCase()];
  if (target === byId("search")) action = ["Enter", "ArrowDown"].includes(key) && (() => byId("list").focus());
  else if (target === byId("list") && key in rows) action = move(rows[key]);
  else if (target.matches("select, .panorama") && key.startsWith("Arrow")) return;
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
}

const on = (id, kind, action) => byId(id).addEventListener(kind, ({ target }) => action(target));
for (const id of ["outcome", "house", "language"]) on(id, "change", ({ value }) => changeList({ [id]: value }));
on("search", "input", ({ value }) => changeList({ search: value }, !state.search)); // one entry, not one a letter
on("score", "change", ({ value }) => change({ score: value }));
on("step", "input", ({ value }) => goToStep(Number(value)));
on("whole", "change", ({ checked }) => change({ whole: Number(checked) }));
on("back", "click", () => stepBy(-1));
on("forward", "click", () => stepBy(1));
on("list", "scroll", drawRows);
addEventListener("keydown", onKey);
addEventListener("popstate", followAddress); // Back, Forward, and an address that was typed
addEventListener("resize", () => {
  fitTables();
  drawRows();
});

document.body.classList.toggle("comparing", comparing);
byId("list").style.setProperty(
  "--id-length",
  episodes.reduce((most, { id }) => Math.max(most, id.length), 0),
);
drawScores();
fitTables();
followAddress();
