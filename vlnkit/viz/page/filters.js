// Which episodes are listed, and the menus that choose them.

const judged = (walk) => walk.outcome !== "unscored";
const succeeded = (walk) => walk.outcome === "success"; // the page's one meaning of success

function outcomeFilters() {
  const pair = (first, second) => (walks) =>
    walks.every(judged) && succeeded(walks[0]) === first && succeeded(walks[1]) === second;
  const compared = [
    ["only-a", "Only A succeeds", pair(true, false)],
    ["only-b", "Only B succeeds", pair(false, true)],
    ["both", "Both succeed", pair(true, true)],
    ["neither", "Neither succeeds", pair(false, false)],
    ["differ", "The walks differ", ([a, b]) => a.path.join() !== b.path.join()],
  ];
  const ofWalk = [
    ["failure", "Any failure", (walk) => judged(walk) && !succeeded(walk)],
    ...Object.entries(data.outcomes).map(([key, name]) => [key, name, (walk) => walk.outcome === key]),
    ["unanswered", "Unanswered steps", (walk) => walk.unanswered > 0],
    ["pre-explored", "Pre-explored", (walk) => walk.preExplored],
  ];
  const ofRun = ({ number, letter }) =>
    ofWalk.map(([key, name, test]) => [
      comparing ? `${letter.toLowerCase()}-${key}` : key,
      comparing ? `${letter}: ${name}` : name,
      (walks) => test(walks[number]),
    ]);
  return [["", "All outcomes", () => true], ...(comparing ? compared : []), ...runs.flatMap(ofRun)]
    .map(([key, name, test]) => ({ key, name, test: (episode) => test(episode.walks) }))
    .filter(({ test }) => episodes.some(test));
}

const filters = outcomeFilters();
const scores = [...data.scores, { key: "", name: "steps", heading: "Steps" }].map((one) => ({ name: one.key, ...one }));
const scoreNamed = (wanted) => scores.find(({ name }) => name === wanted);
const chosenScore = () => scoreNamed(state.score) ?? scoreNamed(data.mainScore) ?? scores[0];
const distinct = (names) => [...new Set(names)].filter(Boolean).sort(collator.compare);
const houseNames = distinct(data.houses.map(({ name }) => name));
const languages = distinct(episodes.map(({ language }) => language));

// Phones and word processors type curly quotes.
function plain(text) {
  return text.normalize("NFKC").toLowerCase().replace(/[‘’]/g, "'").replace(/[“”„]/g, '"').replace(/\s+/g, " ");
}

// Every word must occur, and words in quotes must occur together. An id may come with the # of its link.
function searchFor(query) {
  const terms = [...plain(query).matchAll(/"([^"]*)"?|#?(\S+)/g)].map((term) => term[1] ?? term[2]);
  const wordsOf = ({ id, house, text, notes }) =>
    plain([id, house.name, text, ...notes.map(([, note]) => note)].join(" "));
  return (episode) => terms.every((term) => (episode.words ??= wordsOf(episode)).includes(term));
}

let selected = {};

// Give the listed episodes in order, and how many each outcome would list. Both are kept until they can differ.
function selection() {
  const { search, outcome, house, language, score, sort } = state;
  const key = JSON.stringify([search, outcome, house, language, score, sort]);
  if (key === selected.key) return selected;
  const found = episodes
    .filter((episode) => (!house || episode.house.name === house) && (!language || episode.language === language))
    .filter(searchFor(search));
  const byOutcome = new Map(filters.map((filter) => [filter.key, found.filter(filter.test)]));
  return (selected = { key, byOutcome, matches: sorted(byOutcome.get(outcome) ?? []) });
}

// A value that this report lacks, from another report's link, is shown too: it is why nothing is listed.
function drawMenu(id, options, value) {
  const all = options.some(([key]) => key === value) ? options : [...options, [value, `${value} (not here)`]];
  const menu = fill(
    byId(id),
    {},
    all.map(([key, name]) => html("option", { value: key }, name)),
  );
  menu.value = value;
}

function drawMenus() {
  const { byOutcome } = selection();
  const named = (all, names) => [["", all], ...names.map((name) => [name, name])];
  const outcomes = filters.map(({ key, name }) => [key, `${name} (${counted(byOutcome.get(key).length)})`]);
  const headings = scores.map(({ name, heading }) => [name, heading]);
  drawMenu("outcome", outcomes, state.outcome);
  drawMenu("house", named("All houses", houseNames), state.house);
  drawMenu("language", named("All languages", languages), state.language);
  drawMenu("score", headings, chosenScore().name);
  byId("language").hidden = languages.length < 2 && !state.language;
  if (byId("search").value !== state.search) byId("search").value = state.search;
}
