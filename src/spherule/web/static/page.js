// The page at `/`: the address's fragment picks the screen, so each can be linked to and reloaded.

import { el, fill } from "./dom.js";
import { jobScreen } from "./job.js";
import { modelScreen } from "./model.js";
import { startScreen } from "./start.js";

const SCREENS = { jobs: jobScreen, models: modelScreen };

const main = document.querySelector("main");
let visit = new AbortController();

async function route() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const [, kind, id] = location.hash.match(/^#\/(jobs|models)\/(\w[\w.-]*)$/) ?? [];
  main.ariaBusy = "true";
  const screen = await (SCREENS[kind] ?? startScreen)(id, signal).catch(errorScreen);
  if (signal.aborted) return;
  fill(main, screen).ariaBusy = null;
  main.focus({ preventScroll: true });
  document.title = `${main.querySelector("h1").textContent} · spherule`;
}

function errorScreen(error) {
  return el(
    "div",
    { class: "column" },
    el("h1", {}, "This cannot be shown"),
    el("p", { class: "error", role: "alert" }, error.message),
    el("a", { href: "#/" }, "Back to the start"),
  );
}

addEventListener("hashchange", route);
// A file dropped beside the zone would otherwise replace the page.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => event.target.type === "file" || event.preventDefault());
}
route();
