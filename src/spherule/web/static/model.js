// The explorer, on a model of the service.

import { get, getAll, post, request } from "./api.js";
import { el } from "./dom.js";
import { explorerView } from "./explorer.js";
import { startJob } from "./start.js";

const MEMBERS_PER_PAGE = 20;

export async function modelScreen(idOrAlias) {
  const model = await get(`models/${idOrAlias}`);
  const [path, corpusPath] = [`models/${model.id}`, `corpora/${model.corpus}`];
  const [corpus, clusters] = await Promise.all([get(corpusPath), getAll(`${path}/clusters`)]);
  const title = corpus.name ?? corpus.id;

  async function search(query) {
    const options = { queries: [query], score: "cosine", include: ["text"] };
    const [hits] = (await post(`${path}/search`, options)).results;
    return hits.filter((hit) => hit.score !== 0); // A hit at 0 shares no term with the query.
  }

  async function ask(text) {
    const assigning = post(`${path}/assign`, { documents: [text] });
    const [{ assignments }, hits] = await Promise.all([assigning, search(text)]);
    return { assignment: assignments[0], hits };
  }

  async function download() {
    const options = { accept: "text/csv", query: { include: "columns" } };
    const csv = await request("GET", `${path}/assignments`, options);
    // Excel needs a byte order mark to read UTF-8. Reading the reply as text drops any it had.
    const href = URL.createObjectURL(new Blob(["\ufeff", await csv.text()], { type: csv.type }));
    el("a", { href, download: `${title.split(".")[0]}-labels.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  const { metric, features, language } = model.options;
  return explorerView({
    title,
    model: { ...model, columns: corpus.columns },
    clusters,
    warnings: [...new Set([...corpus.warnings, ...model.warnings])],
    membersTitle: "All its documents",
    map: () => get(`${path}/map`),
    text: async (id) => (await get(`${corpusPath}/documents/${encodeURIComponent(id)}`)).text,
    members: (cluster, cursor) =>
      get(`${path}/assignments`, { cluster, cursor, include: "text", limit: MEMBERS_PER_PAGE }),
    rename: async (cluster, label) =>
      (await request("PATCH", `${path}/clusters/${cluster}`, { json: { label } })).label,
    refit: (n_clusters) => startJob({ corpus: corpus.id, n_clusters, metric, features, language }),
    similar: (id) => search({ id, exclude: [id] }),
    ask: corpus.kind === "text" && ask,
    download,
  });
}
