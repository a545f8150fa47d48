// The clusters as a table, to sort, to filter, and to walk with the arrow keys.

import { button, el, fill } from "./dom.js";
import { clusterName, count, decimal, hue } from "./format.js";

const ROWS_AT_ONCE = 100;
const compareLabels = new Intl.Collator(undefined, { numeric: true }).compare;
// Each column's ascending order, and which way a first click sorts it.
const COLUMNS = {
  Cluster: { compare: (a, b) => compareLabels(a.label, b.label), sign: 1 },
  Size: { compare: (a, b) => a.size - b.size, sign: -1 },
  Cohesion: { compare: (a, b) => a.cohesion - b.cohesion, sign: -1 },
};

export function listView(clusters, { select }) {
  const state = { column: "Size", sign: -1, nShown: ROWS_AT_ONCE, selected: null };
  const largest = clusters.reduce((most, { size }) => Math.max(most, size), 1);
  const rows = new Map();
  const body = el("tbody", { onkeydown: walk });
  const footer = el("p", { class: "more faint" });
  const filter = el("input", {
    type: "search",
    placeholder: "Filter by name or term",
    "aria-label": "Filter the clusters",
    oninput: () => refresh({ nShown: ROWS_AT_ONCE }),
  });
  const headers = Object.keys(COLUMNS).map((name) =>
    el(
      "th",
      { scope: "col" },
      button(name, () => sortBy(name)),
    ),
  );

  function sortBy(column) {
    refresh({ column, sign: column === state.column ? -state.sign : COLUMNS[column].sign });
  }

  function refresh(changes) {
    const { column, sign, nShown } = Object.assign(state, changes);
    const wanted = filter.value.trim().toLowerCase();
    const matching = clusters
      .filter(({ label, terms }) => [label, ...terms].join("\n").toLowerCase().includes(wanted))
      .sort((a, b) => sign * COLUMNS[column].compare(a, b));
    for (const header of headers) {
      header.ariaSort =
        header.textContent !== column ? null : sign > 0 ? "ascending" : "descending";
    }
    rows.clear();
    for (const cluster of matching.slice(0, nShown)) rows.set(cluster.cluster, row(cluster));
    fill(body, [...rows.values()]);
    const nHidden = matching.length - rows.size;
    const showMore = () => refresh({ nShown: 2 * nShown });
    fill(
      footer,
      !matching.length && "No cluster matches.",
      nHidden > 0 && button(`Show more (${count(nHidden)} left)`, showMore),
    );
    highlight();
  }

  function row(cluster) {
    const vars = { hue: hue(cluster.cluster), share: cluster.size / largest };
    const name = el("button", { class: "name", title: cluster.label }, clusterName(cluster));
    return el(
      "tr",
      { vars, onclick: () => select(cluster.cluster) },
      el("td", {}, name),
      el("td", { class: "size" }, count(cluster.size)),
      el("td", {}, decimal(cluster.cohesion)),
    );
  }

  /** Only one row is a tab stop, so Tab leaves the table in one step. */
  function highlight() {
    const current = rows.get(state.selected);
    for (const node of rows.values()) {
      node.ariaCurrent = node === current ? "true" : null;
      node.querySelector("button").tabIndex = node === (current ?? body.firstChild) ? 0 : -1;
    }
  }

  function walk(event) {
    const from = event.target.closest("tr");
    const { firstChild: Home, lastChild: End } = body;
    const to = { ArrowDown: from.nextSibling, ArrowUp: from.previousSibling, Home, End }[event.key];
    if (!to) return;
    event.preventDefault();
    to.querySelector("button").focus();
    select([...rows].find(([, node]) => node === to)[0], { reveal: false });
  }

  function mark(id) {
    state.selected = id;
    highlight();
    const top = rows.get(id)?.offsetTop - scroller.scrollTop;
    if (top < 0 || top > scroller.clientHeight - 30) scroller.scrollTop += top - 100;
  }

  const table = el("table", {}, el("thead", {}, el("tr", {}, headers)), body);
  const scroller = el("div", { class: "scroller" }, table, footer);
  refresh();
  return { nodes: [filter, scroller], mark, refresh };
}
