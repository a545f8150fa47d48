// The report: the explorer, on the data that its file holds.

import { fill } from "./dom.js";
import { explorerView } from "./explorer.js";

const MEMBERS_AT_ONCE = 20;

const data = JSON.parse(document.getElementById("data").textContent);
const texts = new Map(data.assignments.map(({ id, text }) => [id, text]));
const membersOf = Map.groupBy(data.assignments, ({ cluster }) => cluster);

fill(
  document.querySelector("main"),
  explorerView({
    title: data.title ?? "Clusters",
    model: data.model ?? {},
    clusters: data.clusters,
    membersTitle: "A sample of its documents",
    map: async () => data.map ?? Promise.reject(new Error("This report has no map.")),
    text: async (id) => texts.get(id),
    async members(cluster, cursor) {
      const members = membersOf.get(cluster) ?? [];
      const [start, end] = [cursor ?? 0, (cursor ?? 0) + MEMBERS_AT_ONCE];
      return { items: members.slice(start, end), next: end < members.length ? end : null };
    },
  }),
);
