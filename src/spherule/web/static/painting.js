// One frame of the map: a disc for each cluster, its documents as dots, and the names that fit.

import { hue } from "./format.js";

const NAME = { size: 12, lineHeight: 14, widest: 104, mostLines: 2, mostShown: 70 };
const TURN = 2 * Math.PI;

/** `discs` come largest first. Each has `x`, `y`, `radius`, its `cluster` and its `dots`. */
export function paint(camera, discs, { selected, hovered, dot }) {
  const { canvas, width, height, scale } = camera;
  const context = canvas.getContext("2d");
  // Setting the size also clears it.
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  context.scale(devicePixelRatio, devicePixelRatio);

  const style = getComputedStyle(canvas);
  const tone = style.getPropertyValue("--tone");
  const visible = discs.filter((disc) => camera.sees(disc, disc.radius * scale));
  const dotRadius = Math.min(1.1 + scale / 1200, 3);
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
    context.globalAlpha = selected && !isMarked ? 0.45 : 0.8;
    context.fill();
  }

  context.globalAlpha = 1;
  if (dot) {
    context.fillStyle = style.color;
    context.beginPath();
    circle(context, camera.toScreen(dot), dotRadius + 2);
    context.fill();
  }
  const named = visible.includes(selected) ? [selected, ...visible] : visible;
  paintNames(context, camera, named.slice(0, 4 * NAME.mostShown), style);
}

function circle(context, [left, top], radius) {
  context.moveTo(left + radius, top);
  context.arc(left, top, radius, 0, TURN);
}

/** Earlier discs have first claim to the room. Zooming in makes room for the others. */
function paintNames(context, camera, discs, style) {
  Object.assign(context, {
    font: `600 ${NAME.size}px ${style.fontFamily}`,
    textAlign: "center",
    textBaseline: "middle",
    fillStyle: style.color,
    strokeStyle: style.backgroundColor,
    lineWidth: 3.5,
    lineJoin: "round",
  });
  const taken = [];
  for (const disc of discs) {
    const { lines, halfWidth } = wrapName(context, disc);
    const halfHeight = (lines.length * NAME.lineHeight) / 2;
    const [centre, top] = camera.toScreen(disc);
    const left = Math.max(halfWidth + 2, Math.min(centre, camera.width - halfWidth - 2));
    const collides = (other) =>
      Math.abs(other.left - left) < other.halfWidth + halfWidth + 8 &&
      Math.abs(other.top - top) < other.halfHeight + halfHeight + 6;
    if (!camera.sees(disc, 0) || taken.some(collides)) continue;
    lines.forEach((line, at) => {
      const y = top - halfHeight + (at + 0.5) * NAME.lineHeight;
      context.strokeText(line, left, y);
      context.fillText(line, left, y);
    });
    if (taken.push({ left, top, halfWidth, halfHeight }) === NAME.mostShown) return;
  }
}

/** Measuring text is slow, so a disc keeps its lines until it is renamed. */
function wrapName(context, disc) {
  const { label } = disc.cluster;
  if (disc.name?.label === label) return disc.name;
  const widthOf = (text) => context.measureText(text).width;
  const wrapped = [];
  for (const word of label.split(/\s+/)) {
    const joined = `${wrapped.at(-1)} ${word}`;
    if (wrapped.length && widthOf(joined) <= NAME.widest) wrapped.splice(-1, 1, joined);
    else wrapped.push(word);
  }
  const shorten = (line) => {
    const letters = [...line.replace(/,$/, "")];
    while (widthOf(letters.join("")) > 1.3 * NAME.widest) letters.splice(-2, 2, "…");
    return letters.join("");
  };
  const lines = wrapped.slice(0, NAME.mostLines).map(shorten);
  return (disc.name = { label, lines, halfWidth: Math.max(...lines.map(widthOf)) / 2 });
}
