// One frame of the map: a disc for each cluster, its documents as dots, and the names that fit.

import { hue } from "./format.js";
import { paintNames } from "./names.js";

const TURN = 2 * Math.PI;

/** `discs` come largest first. Each has `x`, `y`, `radius`, its `cluster` and its `dots`. */
export function paint(camera, discs, { selected, hovered, dot }) {
  const { canvas, width, height, scale } = camera;
  const context = canvas.getContext("2d");
  // Setting the size also clears the canvas.
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  context.scale(devicePixelRatio, devicePixelRatio);

  const style = getComputedStyle(canvas);
  const tone = style.getPropertyValue("--tone");
  const visible = discs.filter((disc) => camera.sees(disc, disc.radius * scale));
  const dotRadius = Math.min(Math.sqrt(scale) / 14, 3);
  for (const disc of visible) {
    const isMarked = disc === selected || disc === hovered;
    context.fillStyle = context.strokeStyle = `oklch(${tone} ${hue(disc.cluster.cluster)})`;
    context.beginPath();
    circle(context, camera.toScreen(disc), disc.radius * scale + dotRadius);
    context.globalAlpha = isMarked ? 0.26 : 0.16;
    context.fill();
    context.globalAlpha = 1;
    context.lineWidth = disc === selected ? 2.5 : 1;
    if (isMarked) context.stroke();

    context.beginPath();
    for (const point of disc.dots) circle(context, camera.toScreen(point), dotRadius);
    context.globalAlpha = selected && !isMarked ? 0.6 : 0.85;
    context.fill();
  }

  context.globalAlpha = 1;
  if (dot) {
    context.fillStyle = style.color;
    context.beginPath();
    circle(context, camera.toScreen(dot), dotRadius + 2);
    context.fill();
  }
  const named = visible.toSorted((one, other) => (other === selected) - (one === selected));
  paintNames(context, camera, named, style);
}

function circle(context, [left, top], radius) {
  context.moveTo(left + radius, top);
  context.arc(left, top, radius, 0, TURN);
}
