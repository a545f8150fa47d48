// The clusters' names on the map: as many as fit without touching, each as fully as fits.

const NAME = { size: 12, lineHeight: 14, widest: 120, mostLines: 3, mostTried: 300, mostShown: 70 };

/** Earlier discs have first claim to the room. Zooming in makes room for the others. */
export function paintNames(context, camera, discs, style) {
  Object.assign(context, {
    font: `600 ${NAME.size}px ${style.fontFamily}`,
    textAlign: "center",
    textBaseline: "middle",
    fillStyle: style.color,
    strokeStyle: style.backgroundColor,
    lineWidth: 3.5,
    lineJoin: "round",
  });
  const boxes = [];
  const fits = (box, instead) => boxes.every((other) => other === instead || !touch(box, other));
  for (const disc of discs.filter((disc) => camera.sees(disc, 0)).slice(0, NAME.mostTried)) {
    const box = nameBox(context, camera, disc, 1);
    if (fits(box) && boxes.push(box) === NAME.mostShown) break;
  }
  // Once every name has its first line, each gains more lines, up to the height of its disc.
  for (let nLines = 2; nLines <= NAME.mostLines; nLines++) {
    boxes.forEach((box, at) => {
      const taller = nameBox(context, camera, box.disc, nLines);
      const isInside = taller.halfHeight < box.disc.radius * camera.scale - 2;
      if (isInside && fits(taller, box)) boxes[at] = taller;
    });
  }
  for (const { lines, left, top, halfHeight } of boxes) {
    lines.forEach(({ text }, at) => {
      const y = top - halfHeight + (at + 0.5) * NAME.lineHeight;
      context.strokeText(text, left, y);
      context.fillText(text, left, y);
    });
  }
}

function nameBox(context, camera, disc, nLines) {
  const lines = nameLines(context, disc).slice(0, nLines);
  const halfWidth = Math.max(...lines.map(({ width }) => width)) / 2 + 3;
  const [centre, top] = camera.toScreen(disc);
  const left = Math.max(halfWidth, Math.min(centre, camera.width - halfWidth));
  return { disc, lines, left, top, halfWidth, halfHeight: (lines.length * NAME.lineHeight) / 2 };
}

function touch(one, other) {
  return (
    Math.abs(one.left - other.left) < one.halfWidth + other.halfWidth &&
    Math.abs(one.top - other.top) < one.halfHeight + other.halfHeight + 4
  );
}

/** A line for each term of the label. Measuring is slow, so the disc caches them until a rename. */
function nameLines(context, disc) {
  const { label } = disc.cluster;
  const widthOf = (letters) => context.measureText(letters.join("")).width;
  function toLine(term) {
    const letters = [...term];
    while (widthOf(letters) > NAME.widest) letters.splice(-2, 2, "…");
    return { text: letters.join(""), width: widthOf(letters) };
  }
  if (disc.name?.label !== label) disc.name = { label, lines: label.split(", ").map(toLine) };
  return disc.name.lines;
}
