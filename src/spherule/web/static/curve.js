import { el, svg } from "./dom.js";
import { precise } from "./format.js";

const CURVE = { width: 320, height: 110, margin: 5 };

/** The costs of a fit as a line, or null until there are two. */
export function costCurve(costs = []) {
  if (costs.length < 2) return null;
  const { width, height, margin } = CURVE;
  const [low, high] = [Math.min(...costs), Math.max(...costs)];
  const points = costs.map((cost, step) => [
    margin + ((width - 2 * margin) * step) / (costs.length - 1),
    margin + (height - 4 * margin) * (high > low ? (high - cost) / (high - low) : 1),
  ]);
  const [x, y] = points.at(-1);
  const caption = `Cost from ${precise(costs[0])} to ${precise(costs.at(-1))}`;
  const chart = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, "aria-hidden": "true" },
    svg("polygon", { points: [[margin, height], ...points, [x, height]].join(" ") }),
    svg("polyline", { points: points.join(" ") }),
    svg("circle", { cx: x, cy: y, r: 3 }),
  );
  return el("figure", { class: "curve" }, chart, el("figcaption", {}, caption));
}
