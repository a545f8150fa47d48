// A model's list, map and side panel, kept in step. The page and the report both show this.
//
// A source has `title`, `model`, `clusters` and `membersTitle`, and the async `map()`, `text(id)`
// and `members(cluster, cursor)`. With a service behind it, it also has `rename`, `refit`,
// `download`, `similar` and, for texts, `ask`. A control appears only if its method exists.

import { button, el, fill, form } from "./dom.js";
import { plural, total } from "./format.js";
import { listView } from "./list.js";
import { mapView } from "./map.js";
import { answerPanel, clusterPanel, overviewPanel } from "./panels.js";

export function explorerView(source) {
  const explorer = {
    source,
    byId: new Map(source.clusters.map((cluster) => [cluster.cluster, cluster])),
    nDocuments: total(source.clusters.map(({ size }) => size)),
    select,
    rename: source.rename && rename,
    findSimilar: source.similar && findSimilar,
  };
  const list = listView(source.clusters, explorer);
  const mapPane = el("div", { class: "pane map" }, notice("Drawing the map…"));
  const panel = el("aside", { class: "pane panel", tabindex: -1, "aria-label": "Details" });
  let map, marked;

  function show(nodes, id, { reveal = true } = {}) {
    const hadFocus = panel.contains(document.activeElement);
    fill(panel, nodes).scrollTop = 0;
    if (hadFocus) panel.focus({ preventScroll: true });
    // On a narrow screen the panel lies below the others.
    if (reveal) panel.firstChild.scrollIntoView({ block: "nearest" });
    list.mark((marked = id));
    map?.mark(id);
  }

  function showOverOverview(nodes, id, options) {
    show([button("← Overview", () => select(null), { class: "link back" }), ...nodes], id, options);
  }

  function select(id, options) {
    if (id === null) show(overviewPanel(explorer), null, { reveal: false });
    else showOverOverview(clusterPanel(explorer.byId.get(id), explorer), id, options);
  }

  async function rename(cluster, label) {
    cluster.label = await source.rename(cluster.cluster, label);
    list.refresh();
    map?.mark(marked);
  }

  async function ask({ query }) {
    const answer = await source.ask(query.value);
    showOverOverview(answerPanel(`“${query.value}”`, answer, explorer), answer.assignment.cluster);
  }

  async function findSimilar(id) {
    const nodes = await source.similar(id).then(
      (hits) => answerPanel(`Similar to #${id}`, { hits }, explorer),
      (error) => [el("p", { class: "error", role: "alert" }, error.message)],
    );
    showOverOverview(nodes, marked);
  }

  async function drawMap() {
    map = mapView(await source.map(), explorer);
    fill(mapPane, map.nodes);
    map.mark(marked);
  }

  select(null);
  drawMap().catch((error) => fill(mapPane, notice(error.message)));
  const listPane = el("div", { class: "pane list" }, list.nodes);
  return el("div", { class: "explorer" }, toolbar(explorer, ask), listPane, mapPane, panel);
}

function notice(text) {
  return el("p", { class: "notice faint" }, text);
}

function toolbar({ source, nDocuments }, ask) {
  const summary = `${plural(nDocuments, "document")} in ${plural(source.clusters.length, "cluster")}`;
  const hint = "Type a text to see its cluster and neighbours";
  const query = { name: "query", type: "search", required: true, dir: "auto", autocomplete: "off" };
  const input = el("input", { ...query, placeholder: hint, "aria-label": hint });
  const search = el("button", { class: "primary" }, "Search");
  return el(
    "header",
    { class: "toolbar" },
    el("div", {}, el("h1", {}, el("bdi", {}, source.title)), el("p", { class: "faint" }, summary)),
    source.ask && form({ class: "row query", role: "search" }, ask, input, search),
    source.download && form({}, source.download, el("button", {}, "Download labels")),
  );
}
