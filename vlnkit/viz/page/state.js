// All that the reader can change is one state, which the address holds: #EPISODE?search=stairs&step=2.
// A control only calls change(), and render() draws everything from the state, the controls included.

const BLANK = {
  episode: "", // the first that matches
  search: "",
  outcome: "",
  house: "",
  language: "",
  score: "", // the task's main one
  sort: "", // a column's key, after a minus sign for descending order
  step: "",
  floor: "", // without one, each map follows its agent
  whole: "",
  captions: "",
};
const FROM_THE_START = { step: "", floor: "" };
const RETRY_MILLISECONDS = 500;

let state;
let retry;

function stateOf(hash) {
  const [, episode, query] = hash.match(/^#?([^?]*)\??(.*)$/s);
  const given = new URLSearchParams(query);
  // Unlike decodeURIComponent, this reads an address with a stray percent sign too.
  given.set("episode", new URLSearchParams(`id=${episode.replace(/[+&]/g, encodeURIComponent)}`).get("id"));
  return Object.fromEntries(Object.keys(BLANK).map((key) => [key, given.get(key) ?? ""]));
}

function hashOf({ episode, ...rest }) {
  const query = String(new URLSearchParams(Object.entries(rest).filter(([, value]) => value)));
  return `#${encodeURIComponent(episode)}${query && `?${query}`}`;
}

function followAddress() {
  clearTimeout(retry);
  state = stateOf(location.hash);
  render();
}

// Change some of the state, where 0 and false stand for blank. Back returns to what a `remembered` change left.
function change(changes, { remembered = false } = {}) {
  const before = hashOf(state);
  const nameEpisode = () => (state.episode ||= selection().matches[0]?.id ?? "");
  nameEpisode(); // so that it stays if the list's order changes
  for (const [key, value] of Object.entries(changes)) state[key] = String(value || "");
  nameEpisode();
  if (hashOf(state) === before) return;
  saveAddress(remembered ? "pushState" : "replaceState");
  render();
}

function saveAddress(method) {
  if (location.protocol === "about:") return; // a notebook's frame has no address of its own
  clearTimeout(retry);
  const hash = hashOf(state);
  // While a key is held down, browsers ignore or refuse some changes of address.
  try {
    history[method](null, "", hash);
  } catch {}
  if ((location.hash || "#") !== hash) retry = setTimeout(saveAddress, RETRY_MILLISECONDS, method);
}

const chosenEpisode = () => (state.episode ? episodesById.get(state.episode) : selection().matches[0]);
const lastStep = (episode) => Math.max(...episode.walks.map((walk) => walk.path.length)) - 1;
const chosenStep = (episode) => clamp(parseInt(state.step) || 0, 0, lastStep(episode));

function goToStep(step) {
  const episode = chosenEpisode();
  if (episode) change({ step: clamp(step, 0, lastStep(episode)), floor: "" });
}

function goToEpisode(episode, remembered = true) {
  if (episode && episode !== chosenEpisode()) change({ episode: episode.id, ...FROM_THE_START }, { remembered });
}

// Change which episodes are listed, or their order, and go to the first.
function changeList(changes, remembered = true) {
  change({ ...changes, episode: "", ...FROM_THE_START }, { remembered });
}
