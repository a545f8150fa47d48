// The first screen: a place to drop a file, and the models made so far.

import { getAll, post, request } from "./api.js";
import { el, form, section } from "./dom.js";
import { plural } from "./format.js";

const N_RECENT = 50;
const formatDate = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" })
  .format;

export async function startScreen() {
  const [models, corpora] = await Promise.all([getAll("models"), getAll("corpora")]);
  const corpusOf = new Map(corpora.map((corpus) => [corpus.id, corpus]));
  const recent = models
    .filter((model) => corpusOf.has(model.corpus))
    .sort((a, b) => b.id.localeCompare(a.id)) // Ids sort by age.
    .slice(0, N_RECENT)
    .map((model) => modelLink(model, corpusOf.get(model.corpus)));
  return el(
    "div",
    { class: "column" },
    el("h1", {}, "See what your documents are about"),
    el("p", { class: "faint" }, "Group texts or embeddings into named clusters, then search them."),
    uploadForm(),
    recent.length > 0 && section("Recent models", el("ul", { class: "pane models" }, recent)),
  );
}

function modelLink(model, corpus) {
  const sizes = `${plural(corpus.n_documents, "document")}, ${plural(model.n_clusters, "cluster")}`;
  const link = el(
    "a",
    { href: `#/models/${model.id}` },
    el("bdi", {}, corpus.name ?? corpus.id),
    el("span", { class: "faint" }, sizes),
    el("time", { class: "faint" }, formatDate(new Date(model.created_at))),
  );
  return el("li", {}, link);
}

function uploadForm() {
  const chooser = el("input", { type: "file", onchange: choose });
  const prompt = el("strong", {}, "Drop a file here, or choose one");
  const bar = el("progress", { "aria-label": "Upload" });
  const retry = el("button", { class: "primary", hidden: true }, "Try again");
  const kinds = "CSV, Excel, JSON Lines, Parquet, text or NumPy";
  // The input covers the zone, so the browser itself takes the drop.
  const zone = el(
    "label",
    { class: "drop" },
    chooser,
    prompt,
    el("span", { class: "faint" }, kinds),
    bar,
  );
  zone.ondragenter = () => zone.classList.add("over");
  zone.ondragleave = zone.ondrop = () => zone.classList.remove("over");
  const field = (label, attributes) =>
    el("label", {}, label, el("input", { placeholder: "Automatic", ...attributes }));
  const options = el(
    "div",
    { class: "row options" },
    field("Number of clusters", { name: "n_clusters", type: "number", min: 1 }),
    field("Text column", { name: "text_field" }),
    field("Id column", { name: "id_field" }),
    field("Vector column", { name: "vector_field" }),
    retry,
  );

  let file;
  function choose() {
    [file] = chooser.files;
    chooser.value = ""; // So that choosing the same file, once mended, counts as a change.
    node.requestSubmit();
  }

  async function upload({ n_clusters, text_field, id_field, vector_field }) {
    await requireReadable(file);
    const body = new FormData();
    body.append("file", file);
    prompt.textContent = file.name;
    retry.hidden = false;
    const corpus = await request("POST", "corpora", {
      body,
      query: {
        name: file.name.slice(0, 200),
        text_field: text_field.value,
        id_field: id_field.value,
        vector_field: vector_field.value,
      },
      // Once the file is sent, the service reads it, and reports no progress on that.
      onProgress: (share) => (share < 1 ? (bar.value = share) : bar.removeAttribute("value")),
    }).catch(inPageWords);
    try {
      await startJob({ corpus: corpus.id, n_clusters: n_clusters.valueAsNumber || undefined });
    } catch (error) {
      await request("DELETE", `corpora/${corpus.id}`); // Trying again uploads it again.
      throw error;
    }
  }
  const node = form({ class: "stack upload" }, upload, zone, options);
  return node;
}

/** Replace option names in an error with the form's labels, except in the user's quoted text. */
function inPageWords({ message }) {
  const boxes = { text: "Text", id: "Id", vector: "Vector" };
  const box = (_, role) => `the “${boxes[role]} column” box`;
  throw new Error(message.replace(/(?<!')\b(text|id|vector)_field\b/g, box));
}

/** Sending an unreadable file would fail as if the service were down. */
async function requireReadable(file) {
  try {
    await file.slice(0, 1).arrayBuffer();
  } catch {
    throw new Error(`${file.name} is a folder, or has changed on disk. Choose the file again.`);
  }
}

export async function startJob(options) {
  location.hash = `/jobs/${(await post("jobs", options)).id}`;
}
