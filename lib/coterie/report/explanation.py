"""Explaining one user: their dimensions, their circles, and why they got each label."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow as pa

from coterie.dimensions.kernels.profiles import to_ragged
from coterie.errors import CoterieError
from coterie.report.circles import best_tags
from coterie.report.contents import Contents
from coterie.report.dimensions import StoredDimensions
from coterie.report.kernels.contributions import Terms, classifier_terms, fusion_terms
from coterie.report.text import Row, dimension_name, stale_lines, truncate
from coterie.tables.rows import OneOf, Rows

# These keep the explanation short enough to read in a terminal.
MAX_DIMENSIONS = 10
MAX_CIRCLES = 50
TAGS_PER_CIRCLE = 3

_SCORE_TOLERANCE = 1e-4
"""A smaller gap between a score and the sum of its terms is rounding, and is not shown."""

_TITLES = {"predictions": "Labels", "fused_predictions": "Fused labels"}


def explain_user(contents: Contents, user: str) -> Row:
    """Return what the folder knows about a user, and why, as plain values.

    The manual's page on results lists the keys. A part that the folder or the user lacks is empty.
    """
    with ThreadPoolExecutor(1) as pool:
        # The circles are the longest table, so they are searched while the others are.
        circles = pool.submit(_circles, contents, user)
        profile = contents.dimensions.profile(user) if contents.dimensions else None
        dimensions = _dimensions(contents.dimensions, profile)
        labels = [
            *_classifier_labels(contents, user, profile, dimensions),
            *_fused_labels(contents, user),
        ]
    if not (dimensions or circles.result() or labels):
        raise CoterieError(f"No table has the user {user!r}. Ids are exact: 007 is not 7.")
    return {
        "user_id": user,
        "edges": profile["degree"][0].as_py() if profile else None,
        "dimensions": dimensions,
        "circles": circles.result(),
        "labels": labels,
        "stale": dict(contents.stale),
    }


def explanation_lines(explanation: Row) -> Iterator[str]:
    """Write the result of `explain_user` for a terminal."""
    yield f"User {explanation['user_id']}"
    if dimensions := explanation["dimensions"]:
        yield f"Dimensions ({len(dimensions)}), from {explanation['edges']:,} edges"
        for row in dimensions[:MAX_DIMENSIONS]:
            yield f"  {row['weight']:7.3f}  dimension {row['dimension']} ({row['name']})"
    if explanation["circles"]:
        yield "Circles"
    for row in explanation["circles"]:
        name = ", ".join(map(truncate, row["tags"]))
        yield f"  circle {row['circle']}: {row['members']:,} members  {name}".rstrip()
    for table, title in _TITLES.items():
        rows = [row for row in explanation["labels"] if row["table"] == table]
        if rows:
            yield f"{title}. {rows[0]['remark']}" if rows[0]["remark"] else title
        for row in rows:
            yield _prediction_line(row)
            yield from (f"    {each['value']:+8.4f}  {each['reason']}" for each in row["reasons"])
    yield from stale_lines(explanation["stale"])


def _prediction_line(row: Row) -> str:
    remark = "" if row["predicted"] else " (the best, though not predicted)"
    line = f"  {row['label']}{remark}: score {row['score']:.4f}"
    if row["probability"] is not None:
        line += f", probability {row['probability']:.2f}"
    if row["verdict"] is not None:
        line += f" (the model is {row['verdict']} at this label)"
    return line


def _where_user(rows: Rows, user: str, column: str = "user_id") -> Rows:
    return rows.where(OneOf(column, [user]))


def _dimensions(dimensions: StoredDimensions | None, profile: pa.Table | None) -> list[Row]:
    """List the dimensions in which a profile has a weight, heaviest first."""
    if dimensions is None or not profile:
        return []
    weights = dict(to_ragged(profile["weights"]).data.tolist())
    names = {row["dimension"]: dimension_name(row) for row in dimensions.rows(list(weights))}
    return [
        {"dimension": dimension, "weight": weight, "name": names.get(dimension, "")}
        for dimension, weight in sorted(weights.items(), key=lambda item: -item[1])
    ]


def _circles(contents: Contents, user: str) -> list[Row]:
    """List the largest circles that the user owns, with their best tags."""
    if "circles" not in contents.tables:
        return []
    sizes = _where_user(contents.tables["circles"], user, "ego").count_by("circle")
    if not len(sizes):
        return []
    largest = sizes.sort_by([("count", "descending"), ("circle", "ascending")])[:MAX_CIRCLES]
    tags = best_tags(contents, [user], TAGS_PER_CIRCLE)
    return [
        {"circle": str(circle), "members": size, "tags": tags.get((user, circle), [])}
        for circle, size in zip(*largest.to_pydict().values(), strict=True)
    ]


def _classifier_labels(
    contents: Contents, user: str, profile: pa.Table | None, dimensions: list[Row]
) -> list[Row]:
    """List the user's labels from `predictions`, with their reasons if those can be computed."""
    model = contents.classifier
    if model is None or "predictions" not in contents.tables:
        return []
    list_labels = partial(_labels, contents, "predictions", user)
    if contents.is_stale:
        return list_labels("They are stale: the dimensions have changed since. Run classify again.")
    if contents.dimensions is None or not profile:
        return list_labels("Give --from the folder of their dimensions to see why.")

    if contents.reach is not None:
        reach = _where_user(contents.reach, user).read("reach")["reach"]
        profile = profile.append_column("reach", reach or pa.nulls(1, pa.binary()))
    names = {row["dimension"]: f"({row['name']})" for row in dimensions}
    landmarks = contents.dimensions.space.plain_landmarks()
    return list_labels(partial(classifier_terms, model, user, profile, names, landmarks))


def _fused_labels(contents: Contents, user: str) -> list[Row]:
    """List the user's labels from `fused_predictions`, with what each source adds to them."""
    if contents.fused is None or contents.fused_inputs is None:
        return []
    list_labels = partial(_labels, contents, "fused_predictions", user)
    sources = _where_user(contents.fused_inputs, user).read()
    if not len(sources):
        return list_labels("Their sources were not kept.")
    return list_labels(partial(fusion_terms, contents.fused, sources))


def _labels(
    contents: Contents, table: str, user: str, terms_or_remark: Callable[[int], Terms] | str
) -> list[Row]:
    """List a user's predicted labels, or their best label if none is predicted.

    The last argument gives the terms for a label's index, or else says why there are none.
    """
    model = contents.models[table]
    quality = model.linear.quality
    predictions = _where_user(contents.tables[table], user)
    found = predictions.read("label", "score", "probability", "predicted")
    rows = found.sort_by([("score", "descending"), ("label", "ascending")]).to_pylist()
    rows = [row for row in rows if row["predicted"]] or rows[:1]
    for row in rows:
        # A restored table may have a label that the model lacks.
        index = model.labels.index(row["label"]) if row["label"] in model.labels else None
        verdict = None if quality is None or index is None else quality.verdicts[index]
        row |= {"table": table, "verdict": verdict, "remark": None, "reasons": []}
        if isinstance(terms_or_remark, str):
            row["remark"] = terms_or_remark
        elif index is not None:
            row["reasons"] = _reasons(terms_or_remark(index), row["score"])
    return list(rows)


def _reasons(terms: Terms, score: float) -> list[Row]:
    """List the terms, which come from today's inputs, and any gap to the published score."""
    reasons = terms.largest()
    gap = score - sum(value for _, value in reasons)
    if abs(gap) > _SCORE_TOLERANCE:
        reasons.append(("changes to the inputs since this was predicted", gap))
    return [{"reason": name, "value": value} for name, value in reasons]
