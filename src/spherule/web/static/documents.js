// Lists of documents: a cluster's exemplars and members, and a search's hits.

import { button, el, form } from "./dom.js";
import { clusterName, decimal } from "./format.js";

const FOLDED_LENGTH = 600; // Laying out the hidden rest of a long text would be slow.

export function documentList(documents, explorer) {
  return el(
    "ol",
    { class: "documents" },
    documents.map((item) => documentItem(item, explorer)),
  );
}

/** A cluster's members, a page at a time. */
export function memberList(id, explorer) {
  const list = documentList([], explorer);
  const more = el("button", { hidden: true }, "Show more");
  let cursor = null;
  async function load() {
    more.hidden = false;
    const page = await explorer.source.members(id, cursor);
    list.append(...page.items.map((item) => documentItem(item, explorer)));
    cursor = page.next;
    more.hidden = cursor === null;
  }
  const pager = form({ class: "more" }, load, more);
  pager.dispatchEvent(new Event("submit", { cancelable: true }));
  return [list, pager];
}

export function clusterLink(id, { byId, select }) {
  const name = clusterName(byId.get(id));
  return el("button", { class: "name link", onclick: () => select(id) }, name);
}

/** A hit has a `score`, and names its cluster. A member has a `similarity` to its centroid. */
function documentItem({ id, text, cluster, score, similarity }, explorer) {
  const isHit = score !== undefined;
  const body = el("p", { class: "excerpt", dir: "auto" }, text?.slice(0, FOLDED_LENGTH));
  const unfolder = button("More", unfold, { class: "link", hidden: true });
  // Only the layout can tell whether the text is cut.
  new ResizeObserver(() => {
    unfolder.hidden = body.matches(".excerpt") && body.scrollHeight <= body.clientHeight + 1;
  }).observe(body);
  const about = el(
    "div",
    { class: "about faint" },
    el("bdi", { title: "Document id" }, `#${id}`),
    el("span", { title: "Similarity" }, decimal(score ?? similarity)),
    isHit && cluster !== null && clusterLink(cluster, explorer),
    unfolder,
    explorer.findSimilar && button("Similar", () => explorer.findSimilar(id), { class: "link" }),
  );
  async function unfold() {
    const isFolded = body.classList.toggle("excerpt");
    unfolder.textContent = isFolded ? "More" : "Less";
    // An exemplar comes with only the start of its text.
    if (!isFolded) body.textContent = (await explorer.source.text(id).catch(() => null)) ?? text;
  }
  return el("li", {}, body, about);
}
