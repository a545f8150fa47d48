// What the side panel can show: the whole model, one cluster, or the answer to a query.

import { costCurve } from "./curve.js";
import { clusterLink, documentList, memberList } from "./documents.js";
import { button, el, figures, fill, form, section } from "./dom.js";
import { clusterName, count, decimal, percent, total } from "./format.js";

const N_LARGEST = 5;

export function overviewPanel(explorer) {
  const { model, clusters, refit, warnings = model.warnings ?? [] } = explorer.source;
  const curve = costCurve(model.history);
  const seconds = total(Object.values(model.timings ?? {}));
  const largest = clusters.toSorted((a, b) => b.size - a.size).slice(0, N_LARGEST);
  const share = ({ cluster, size }) => [cluster, percent(size / explorer.nDocuments)];
  return [
    el("h2", {}, "Overview"),
    figures({
      "Mean similarity": decimal(model.mean_similarity),
      Silhouette: decimal(model.silhouette),
      "Fitted in": seconds && `${decimal(seconds)} s`,
    }),
    columnsUsed(model.columns ?? {}),
    ...warnings.map((warning) => el("p", { class: "warning" }, warning)),
    section("Largest clusters", ranking(largest.map(share), explorer)),
    curve && section("Cost of the fit", curve),
    refit && section("Too coarse or too fine?", refitForm(clusters.length, refit)),
  ];
}

function columnsUsed({ text = [], id, vector, weight }) {
  const spread = Array.isArray(vector) && `${vector[0]} to ${vector.at(-1)}`;
  const roles = { Text: text.join(" + "), Vector: spread || vector, Weight: weight };
  const isTable = Object.values(roles).some(Boolean);
  return isTable && section("Columns used", figures({ ...roles, Id: id ?? "Row numbers" }));
}

export function clusterPanel(cluster, explorer) {
  const { terms, phrases = [], exemplars = [], nearest = [] } = cluster;
  const chips = [...new Set([...terms, ...phrases])].map((term) => el("li", { dir: "auto" }, term));
  const neighbours = nearest.map((near) => [near.cluster, decimal(near.similarity)]);
  return [
    clusterHeading(cluster, explorer),
    figures({
      Documents: count(cluster.size),
      Share: percent(cluster.size / explorer.nDocuments),
      Cohesion: decimal(cluster.cohesion),
      Id: String(cluster.cluster),
    }),
    chips.length > 0 && section("Terms", el("ul", { class: "chips" }, chips)),
    exemplars.length > 0 && section("Most typical", documentList(exemplars, explorer)),
    neighbours.length > 0 && section("Nearest clusters", ranking(neighbours, explorer)),
    section(explorer.source.membersTitle, memberList(cluster.cluster, explorer)),
  ];
}

export function answerPanel(heading, { assignment, hits }, explorer) {
  return [
    el("h2", {}, el("bdi", { class: "excerpt" }, heading)),
    assignment && section("Its cluster", verdict(assignment, explorer)),
    hits.length > 0 && section("Nearest documents", documentList(hits, explorer)),
  ];
}

function verdict({ cluster, similarity, outlier }, explorer) {
  const warn = (text) => el("p", { class: "warning" }, text);
  if (cluster === null) return warn("None: the model knows no term of this text.");
  return [
    ranking([[cluster, decimal(similarity)]], explorer),
    outlier && warn("An outlier: it fits its cluster less well than ordinary documents do."),
  ];
}

/** Pairs of a cluster's id and a figure. */
function ranking(pairs, explorer) {
  const item = ([id, figure]) =>
    el("li", {}, clusterLink(id, explorer), el("span", { class: "faint" }, figure));
  return el("ol", { class: "ranking" }, pairs.map(item));
}

function clusterHeading(cluster, { rename }) {
  const node = el("div", { class: "heading" });
  function show() {
    const name = el("h2", { class: "name" }, clusterName(cluster));
    return fill(node, name, rename && button("Rename", edit));
  }
  const close = () => show().lastChild.focus();
  function edit() {
    const attributes = { value: cluster.label, required: true, "aria-label": "Name", dir: "auto" };
    const input = el("input", attributes);
    const save = () => rename(cluster, input.value.trim()).then(close);
    const onkeydown = (event) => event.key === "Escape" && !event.isComposing && close();
    const buttons = [el("button", { class: "primary" }, "Save"), button("Cancel", close)];
    fill(node, form({ class: "row", onkeydown }, save, input, buttons));
    input.focus();
    input.select();
  }
  return show();
}

function refitForm(nClusters, refit) {
  const name = "Number of clusters";
  const input = el("input", { type: "number", min: 1, required: true, "aria-label": name });
  input.value = nClusters;
  const submit = el("button", {}, "Cluster again");
  return form({ class: "row" }, () => refit(input.valueAsNumber), input, submit);
}
