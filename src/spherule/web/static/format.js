// How numbers and clusters look, the same in every view.

import { el } from "./dom.js";

const GOLDEN_ANGLE = 137.508;

export const count = new Intl.NumberFormat("en").format;
export const precise = new Intl.NumberFormat("en", { maximumSignificantDigits: 5 }).format;
export const percent = new Intl.NumberFormat("en", {
  style: "percent",
  maximumSignificantDigits: 2,
}).format;

export const decimal = (value) => value?.toFixed(2) ?? "";
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const total = (values) => values.reduce((sum, value) => sum + value, 0);

/** The colour depends only on the id, so a cluster keeps its colour through refits. */
export const hue = (id) => (255 + id * GOLDEN_ANGLE) % 360;

export const swatch = (id) => el("span", { class: "swatch", vars: { hue: hue(id) } });
export const clusterName = ({ cluster, label }) => [swatch(cluster), el("bdi", {}, label)];
