// Requests to the service. If it requires an API key, the user is asked for one.

import { el, form } from "./dom.js";

const KEY_ITEM = "spherule-key";

let asking = null;

export const get = (path, query) => request("GET", path, { query });
export const post = (path, json) => request("POST", path, { json });

/** Every item of a list, page by page. */
export async function getAll(path) {
  const pages = [await get(path, { limit: 10_000 })];
  while (pages.at(-1).next)
    pages.push(await get(path, { limit: 10_000, cursor: pages.at(-1).next }));
  return pages.flatMap((page) => page.items);
}

/** The reply's JSON, or a Blob if `accept` names a type. A refusal is thrown with its detail. */
export async function request(method, path, options = {}) {
  for (;;) {
    const key = sessionStorage.getItem(KEY_ITEM);
    const { status, response: blob } = await send(method, path, key, options);
    if (status < 300) return options.accept || !blob.size ? blob : JSON.parse(await blob.text());
    const isProblem = blob.type.includes("problem+json");
    const detail = isProblem ? JSON.parse(await blob.text()).detail : `The reply was ${status}.`;
    if (status !== 401 && !(status === 403 && key)) throw new Error(detail);
    // Requests that were refused together share one prompt for the key.
    if (key === sessionStorage.getItem(KEY_ITEM)) {
      await (asking ??= askForKey(key && (status === 401 ? "That is not the key." : detail)));
    }
  }
}

// XMLHttpRequest, since fetch does not report an upload's progress.
function send(method, path, key, { query = {}, json, body, accept, onProgress }) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const xhr = Object.assign(new XMLHttpRequest(), { responseType: "blob" });
  xhr.open(method, `v1/${path}?${new URLSearchParams(given)}`);
  xhr.setRequestHeader("Accept", accept ?? "application/json");
  if (key) xhr.setRequestHeader("Authorization", `Bearer ${key}`);
  if (json) xhr.setRequestHeader("Content-Type", "application/json");
  if (onProgress) xhr.upload.onprogress = (event) => onProgress(event.loaded / event.total);
  return new Promise((resolve, reject) => {
    xhr.onload = () => resolve(xhr);
    xhr.onerror = () => reject(new Error("The service cannot be reached. Is it running?"));
    xhr.send(json ? JSON.stringify(json) : body);
  });
}

function askForKey(complaint) {
  // A header cannot carry other characters.
  const input = el("input", { type: "password", required: true, pattern: "[ -~]+" });
  const dialog = el("dialog", { class: "pane", oncancel: (event) => event.preventDefault() });
  function keep() {
    sessionStorage.setItem(KEY_ITEM, input.value.trim());
    dialog.close();
  }
  const where =
    "It is SPHERULE_API_KEY, or else in the file api-key in the data directory. " +
    "This tab keeps it until you close it.";
  dialog.append(
    form(
      { class: "stack" },
      keep,
      el("h2", {}, "This service needs its key"),
      el("p", { class: "faint" }, where),
      el("label", {}, "Key", input),
      el("p", { class: "error", role: "alert" }, complaint),
      el("button", { class: "primary" }, "Continue"),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve((asking = null));
    });
  });
}
