// The scripts are joined into one module, this one first. report.py writes the data.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const comparing = data.runs.length === 2;
const runs = data.runs.map((run, number) => ({ ...run, number, letter: "AB"[number] }));
const episodes = data.episodes.map((episode, number) => ({
  ...episode,
  number,
  house: data.houses[episode.house],
  walks: runs.map((run) => run.walks[number]), // every run has every episode
}));
const episodesById = new Map(episodes.map((episode) => [episode.id, episode]));
const collator = new Intl.Collator("en", { numeric: true });

const OUTCOME_SIGNS = { success: "✓", object: "◐", nothing: "○", passed: "↷", missed: "✗", unscored: "·" };

// Children that are strings become text nodes, so nothing in the data is ever read as markup.
function fill(element, attributes = {}, ...children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

const html = (tag, ...rest) => fill(document.createElement(tag), ...rest);
const svg = (tag, ...rest) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), ...rest);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const counted = (number) => number.toLocaleString("en");
const plural = (number, noun) => `${counted(number)} ${noun}${number === 1 ? "" : "s"}`;
const runTag = (run) => comparing && html("span", { class: `tag run-${run.letter}` }, run.letter);

// A number that rounds to zero has no sign, and one that was not measured is a dash.
function figure(number, decimals = 1, signed = false) {
  if (!Number.isFinite(number)) return "–";
  const rounded = Number(number.toFixed(decimals));
  return (signed && rounded > 0 ? "+" : "") + rounded.toFixed(decimals);
}

// Redraw part of the page, and give the focus back to the control that had it.
function redraw(element, ...children) {
  const controls = () => [...element.querySelectorAll("button, summary, [tabindex]")];
  const focus = controls().indexOf(document.activeElement);
  fill(element, {}, children);
  controls()[focus]?.focus({ preventScroll: true });
}

function outcomeBadge(outcome, text = data.outcomes[outcome]) {
  const sign = html("b", { role: "img", "aria-label": data.outcomes[outcome] }, OUTCOME_SIGNS[outcome]);
  return html("span", { class: `outcome ${outcome}`, title: data.outcomes[outcome] }, sign, text);
}

function preExploredBadge(text = "* pre-explored") {
  return html("span", { class: "badge", title: "The agent trained in this held-out house" }, text);
}

// Degrees clockwise from +y, in which one viewpoint sees another.
function bearing(from, to) {
  return (Math.atan2(to.position[0] - from.position[0], to.position[1] - from.position[1]) * 180) / Math.PI;
}

const wrapDegrees = (angle) => (((angle % 360) + 540) % 360) - 180;
