"""The web page's files, and the report: the same views in one HTML file that needs no server."""

import base64
import hashlib
import html
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from string import Template
from typing import Any

import orjson

STATIC = Path(__file__).with_name("static")
PAGE = Path(__file__).with_name("index.html")
REPORT_TEMPLATE = Path(__file__).with_name("report.html")

# A report lists this many documents, shared among the clusters, besides those on its map.
N_LISTED, FEWEST_LISTED_PER_CLUSTER = 5000, 5
EXCERPT_LENGTH = 400

IMPORT = re.compile(r'^import \{[^}]*\} from "\./(.+)";\n', re.MULTILINE)
EXPORT = re.compile(r"^export ", re.MULTILINE)


def render_report(data: Mapping[str, Any]) -> str:
    """One self-contained HTML page. Save it as UTF-8. `data` holds what the HTTP API replies:

    title        Optional. A name for the page, such as the input file's.
    model        `GET /v1/models/{id}`. Any field may be missing. Shown are `mean_similarity`,
                 `silhouette`, `history`, `timings` and `warnings`, and its corpus's `columns`.
    clusters     The `items` of `GET /clusters`, as one list: `cluster`, `size`, `label`, `terms`,
                 `phrases`, `cohesion`, `nearest`, and `exemplars` with `id`, `similarity`, `text`.
    map          `GET /map`, or None: `{"clusters": [{"cluster", "x", "y", "radius"}],
                 "documents": [{"id", "cluster", "x", "y"}]}`.
    assignments  The `items` of `GET /assignments?include=text`, as any iterable: `id`, `cluster`,
                 `similarity`, `text`. Pass all of them or some. The report keeps an excerpt of
                 those on the map and of the first few in each cluster, so its size is bounded.
    """
    shown = {name: data.get(name) for name in ("title", "model", "clusters", "map")}
    mapped = {point["id"] for point in data["map"]["documents"]} if shown["map"] else set()
    shown["assignments"] = _sample(data.get("assignments") or (), mapped, len(data["clusters"]))
    style = "".join(path.read_text("utf-8") for path in sorted(STATIC.glob("*.css")))
    script = _bundle("report.js", set())
    as_json = orjson.dumps(shown, option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return Template(REPORT_TEMPLATE.read_text("utf-8")).substitute(
        title=html.escape(shown["title"] or "Clusters"),
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        # With every `<` escaped, no text can close the script element that holds the data.
        data=as_json.replace("<", "\\u003c"),
    )


def _sample(
    assignments: Iterable[Mapping[str, Any]], mapped: set[str], n_clusters: int
) -> list[dict[str, Any]]:
    quota = max(N_LISTED // max(n_clusters, 1), FEWEST_LISTED_PER_CLUSTER)
    n_kept: Counter[int] = Counter()
    kept = []
    for item in assignments:
        cluster = item["cluster"]
        if cluster is not None and (n_kept[cluster] < quota or item["id"] in mapped):
            n_kept[cluster] += 1
            if (text := item.get("text")) and len(text) > EXCERPT_LENGTH:
                text = text[: EXCERPT_LENGTH - 1] + "…"
            kept.append(
                {name: item[name] for name in ("id", "cluster", "similarity")} | {"text": text}
            )
    return kept


def _bundle(module: str, seen: set[str]) -> str:
    """Join a module and its imports. They share one scope, so top-level names must differ."""
    if module in seen:
        return ""
    seen.add(module)
    source = (STATIC / module).read_text("utf-8")
    imported = "".join(_bundle(name, seen) for name in IMPORT.findall(source))
    return imported + EXPORT.sub("", IMPORT.sub("", source))


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
