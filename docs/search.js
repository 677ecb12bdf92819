// Stands in for the theme's search worker, which a page opened from disk may not start, and which reads the dashes of
// `--ckpt_path` as "leave this word out". Here each word of a query is looked for as it was typed.

const [SETUP, READY, QUERY, RESULT] = [0, 1, 2, 3]; // the theme's message types
const TEASER_LENGTH = 240;

function plainText(html) {
  const holder = document.createElement("template");
  holder.innerHTML = html.replace(/<\/(p|li|pre)>/g, " $&");
  return holder.content.textContent.replace(/\s+/g, " ").trim();
}

function highlighted(text, words) {
  const pattern = new RegExp(`(${words.map((word) => word.replace(/\W/g, "\\$&")).join("|")})`, "i");
  const escaped = (part) => part.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
  const parts = text.split(pattern).map(escaped);
  return parts.map((part, place) => (place % 2 ? `<mark>${part}</mark>` : part)).join("");
}

function teaser(text, words) {
  const first = text.toLowerCase().indexOf(words[0]);
  const start = text.lastIndexOf(" ", first - TEASER_LENGTH / 4) + 1;
  const end = start + TEASER_LENGTH;
  return `${start ? "… " : ""}${text.slice(start, end)}${end < text.length ? " …" : ""}`;
}

/** A section must have every word. The API's entry of that name comes first, then headings, then frequent mentions. */
function score(section, words) {
  const [title, text] = [section.title.toLowerCase(), section.text.toLowerCase()];
  const scores = words.map((word) => 10 * title.includes(word) + Math.log(text.split(word).length));
  if (scores.includes(0)) return 0;
  const named = `.${title}`.endsWith(`.${words.join(" ")}`);
  return (100 * named + scores.reduce((sum, one) => sum + one)) * (section.boost ?? 1);
}

/** Give one list of results for each page, the best first. The theme wants the page's own entry in each list. */
function search(sections, query) {
  const words = query.toLowerCase().match(/[^\s"`]+/g) ?? [];
  if (!words.length) return [];
  const shown = (section) => ({
    ...section,
    title: highlighted(section.title, words),
    text: section.score ? `<p>${highlighted(teaser(section.text, words), words)}</p>` : "",
    terms: Object.fromEntries(words.map((word) => [word, true])),
  });
  const scored = sections.map((section) => ({ ...section, score: score(section, words) }));
  const pages = new Map();
  for (const section of scored.sort((a, b) => b.score - a.score)) {
    const page = section.location.split("#")[0];
    if (section.score && !pages.has(page)) pages.set(page, []);
    if (section.score || section.location === page) pages.get(page)?.push(shown(section));
  }
  return [...pages.values()];
}

window.Worker = class extends EventTarget {
  postMessage({ type, data }) {
    if (type === SETUP) {
      this.sections = data.docs.map((one) => ({ ...one, title: plainText(one.title), text: plainText(one.text) }));
      this.answer({ type: READY });
    } else if (type === QUERY) {
      this.answer({ type: RESULT, data: { items: search(this.sections, data) } });
    }
  }

  answer(data) {
    setTimeout(() => this.dispatchEvent(new MessageEvent("message", { data })));
  }
};
