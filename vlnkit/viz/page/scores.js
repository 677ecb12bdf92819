// The summary and the tables of scores. The first of each stands above the episodes, and the others below them.

function drawTable({ title, headings, rows }) {
  const row = ([name, ...cells]) => {
    const run = runs.find((one) => one.name === name);
    const marked = run?.walks.some((walk) => walk.preExplored);
    return html(
      "tr",
      {},
      html("th", { scope: "row" }, run && runTag(run), name, marked && [" ", preExploredBadge()]),
      cells.map((cell, place) => html("td", { "data-heading": headings[place] }, cell)),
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
  const count = run.walks.filter((walk) => walk.preExplored).length;
  const text =
    `* In ${counted(count)} of the episodes of ${run.name}, the agent had trained in the held-out house. ` +
    "Such scores do not compare with those in unseen houses.";
  return count > 0 && html("p", { class: "warning" }, text);
}

function drawScores() {
  const [lead, ...paragraphs] = data.summary.split("\n\n");
  const [headline, ...further] = data.tables.map(drawTable);
  const footer = document.querySelector("footer");
  footer.hidden = !paragraphs.length && !further.length;
  const more = !footer.hidden && html("button", { click: () => footer.scrollIntoView() }, "More below ↓");
  fill(byId("summary"), {}, [lead, ...data.remarks].join(" "), " ", more);
  fill(byId("headline"), {}, headline, runs.map(drawWarning));
  fill(byId("further"), {}, further);
  fill(
    byId("afterword"),
    {},
    paragraphs.map((text) => html("p", {}, text)),
  );
}

// Where a table is too wide, each row wraps, with the heading over each score.
function fitTables() {
  for (const table of document.querySelectorAll(".scores")) {
    table.classList.remove("wrapped");
    table.classList.toggle("wrapped", table.scrollWidth > table.clientWidth);
  }
}
