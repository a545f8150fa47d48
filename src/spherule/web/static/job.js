// A job's progress and cost curve, until its model is ready.

import { get, post } from "./api.js";
import { costCurve } from "./curve.js";
import { el, fill, form } from "./dom.js";

const POLL_SECONDS = 0.25;
const RETRY_MILLISECONDS = 2000;
const STAGES = {
  queued: "Waiting for a worker",
  features: "Reading the documents",
  choosing: "Choosing the number of clusters",
  seeding: "Picking starting points",
  refining: "Refining the clusters",
  terms: "Naming the clusters",
  silhouette: "Measuring the clusters",
};

/** `signal` ends the watch when the user leaves. The job itself goes on. */
export async function jobScreen(id, signal) {
  let job = await get(`jobs/${id}`);
  const { name } = await get(`corpora/${job.corpus}`);
  const stage = el("p", { role: "status" });
  const bar = el("progress", { "aria-label": "Progress" });
  const chart = el("div", {});
  const cancel = form({}, () => post(`jobs/${id}/cancel`), el("button", {}, "Cancel"));
  const card = el("div", { class: "pane stack job" }, stage, bar, chart, cancel);

  async function watch() {
    while (!signal.aborted && ["queued", "running"].includes(job.status)) {
      const text = `${STAGES[job.progress.stage] ?? "Clustering"}…`;
      if (stage.textContent !== text) stage.textContent = text;
      if (job.progress.fraction) bar.value = job.progress.fraction; // Until then the bar only pulses.
      fill(chart, costCurve(job.progress.history));
      try {
        job = await get(`jobs/${id}`, { wait: POLL_SECONDS });
      } catch (error) {
        // The job outlives a restart of the service, so the watch does too.
        stage.textContent = error.message;
        await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
      }
    }
    if (signal.aborted) return;
    if (job.model) return location.replace(`#/models/${job.model}`);
    const reason = job.error?.detail ?? "The job was canceled.";
    fill(
      card,
      el("p", { class: "error", role: "alert" }, reason),
      el("a", { href: "#/" }, "Start again"),
    );
  }
  watch();
  return el("div", { class: "column" }, el("h1", {}, el("bdi", {}, name ?? job.corpus)), card);
}
