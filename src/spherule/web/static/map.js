// The map of the clusters, and its tooltip.

import { Camera } from "./camera.js";
import { button, el, fill } from "./dom.js";
import { clusterName, plural } from "./format.js";
import { paint } from "./painting.js";

const POINTING_PIXELS = 6;
const LINGER_MILLISECONDS = 80;

export function mapView(positions, { byId, select, source }) {
  const discs = toDiscs(positions, byId);
  const marks = { selected: null, hovered: null, dot: null };
  const canvas = el("canvas", {
    tabindex: 0,
    role: "img",
    "aria-label": "Map of the clusters. Arrow keys move it, and plus and minus zoom it.",
    onpointerleave: () => point(null, null),
  });
  const tip = el("div", { class: "tip", hidden: true });
  const reachAlong = (axis) =>
    discs.reduce((reach, disc) => Math.max(reach, Math.abs(disc[axis]) + disc.radius), 0.01);
  const camera = new Camera(
    canvas,
    { x: reachAlong("x"), y: reachAlong("y") },
    { onMove: () => point(null, null), onHover, onTap },
  );
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaint);

  let frame, lingering;
  function repaint() {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(() => paint(camera, discs, marks));
  }

  function nearestTo(left, top, places) {
    const { x, y } = camera.toMap(left, top);
    let [nearest, least] = [null, POINTING_PIXELS / camera.scale];
    for (const place of places) {
      const gap = Math.hypot(place.x - x, place.y - y) - (place.radius ?? 0);
      if (gap < least) [nearest, least] = [place, gap];
    }
    return nearest;
  }

  function onTap(left, top) {
    select(nearestTo(left, top, discs)?.cluster.cluster ?? null);
  }

  function onHover(left, top) {
    const disc = nearestTo(left, top, discs);
    const dot = disc && nearestTo(left, top, disc.dots);
    if (disc !== marks.hovered || dot !== marks.dot) point(disc, dot);
    // Shifting the tooltip by the pointer's share of the width keeps it inside the map.
    const shift = top > camera.height / 2 ? "calc(-100% - 14px)" : "18px";
    tip.style.translate = `calc(${left}px - ${(100 * left) / camera.width}%) calc(${top}px + ${shift})`;
  }

  function point(disc, dot) {
    Object.assign(marks, { hovered: disc, dot });
    tip.hidden = !disc;
    clearTimeout(lingering);
    repaint();
    if (!disc) return;
    const text = el("p", { class: "excerpt", dir: "auto" });
    const size = el("span", { class: "faint" }, plural(disc.cluster.size, "document"));
    fill(tip, el("strong", { class: "name" }, clusterName(disc.cluster)), size, text);
    const read = async () => fill(text, (await source.text(dot.id).catch(() => null)) ?? dot.id);
    if (dot) lingering = setTimeout(read, LINGER_MILLISECONDS);
  }

  function mark(id) {
    marks.selected = discs.find((disc) => disc.cluster.cluster === id) ?? null;
    if (marks.selected && !camera.sees(marks.selected, 0)) camera.lookAt(marks.selected);
    repaint();
  }

  const zoomer = (sign, name, factor) =>
    button(sign, () => camera.zoomBy(factor), { "aria-label": name, title: name });
  const key = `Similar clusters lie close. Dots: ${plural(positions.documents.length, "document")}.`;
  const footer = el(
    "footer",
    {},
    el("p", { class: "faint" }, key),
    zoomer("+", "Zoom in", 1.6),
    zoomer("−", "Zoom out", 1 / 1.6),
    zoomer("⤢", "Show the whole map", 0),
  );
  return { nodes: [canvas, tip, footer], mark };
}

function toDiscs(positions, byId) {
  const dots = Map.groupBy(positions.documents, (dot) => dot.cluster);
  return positions.clusters
    .map((disc) => ({
      ...disc,
      cluster: byId.get(disc.cluster),
      dots: dots.get(disc.cluster) ?? [],
    }))
    .sort((one, other) => other.radius - one.radius);
}
