"""Summing up all that a network's tables say about each user, as one row of bounded size.

The input has a row for each network and user, with those of these columns that some network needs:

    posts            a list of `text` and `kind`
    n_posts          their number, before any were left out of that list
    profiles         a list of `text` and `values`, which has one for each column
    followee_topics  a list of the `text` of each followee's bio
    retweet_topics   the same, of those whom the user retweets
    n_friends        how many users they follow or retweet
    n_typical        how many of those are typical of the label

A summary has a bag of words for each of `DOCUMENTS`, and the values of the profiles and of the
kinds of post as `cells`. That of an inactive user has only nulls after `is_active`.
"""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from coterie.features.kernels.bags import BAG_SCHEMA, pack_bags
from coterie.features.kernels.cells import CELLS_SCHEMA, list_cells
from coterie.features.kernels.recipe import BIO_DOCUMENT, DOCUMENTS, OWN_DOCUMENT, Recipe
from coterie.fusion.kernels.blocks import split_by

SUMMARY_SCHEMA = ", ".join(
    [
        "network string, user_id string, is_active boolean",
        "has_posts boolean, has_profile boolean, n_friends int, n_typical int",
        f"cells {CELLS_SCHEMA}",
        *(f"{document} {BAG_SCHEMA}" for document in DOCUMENTS),
    ]
)

_TEXT_COLUMNS = {OWN_DOCUMENT: "posts", BIO_DOCUMENT: "profiles"}


def summarize_users(
    batches: Iterable[pa.RecordBatch], recipes: Mapping[str, Recipe], schema: pa.Schema
) -> Iterator[pa.RecordBatch]:
    """Yield a summary of each user. `schema` is `SUMMARY_SCHEMA` in Arrow's terms."""
    for batch in batches:
        for network, users in split_by(batch, "network"):
            for columns in _summarize_network(users, recipes[network]):
                n_users = len(columns["user_id"])
                arrays = [columns.get(f.name, pa.nulls(n_users, f.type)) for f in schema]
                if n_users:
                    yield pa.record_batch(arrays, schema=schema)


def _summarize_network(users: pa.RecordBatch, recipe: Recipe) -> Iterator[dict[str, pa.Array]]:
    """Yield the columns of the inactive users' summaries, and then those of the active users'."""
    bags = {}
    is_active = np.ones(len(users), np.bool_)
    if recipe.main_table == "posts":
        is_active = users["n_posts"].to_numpy() >= recipe.min_activity
    elif recipe.main_table == "profiles":
        profile_bags = pack_bags(_field_lists(users["profiles"], "text"), with_habits=False)
        is_active = profile_bags.field("words").to_numpy() >= recipe.min_activity
        bags[OWN_DOCUMENT] = profile_bags.filter(is_active)
    yield _key_columns(users.filter(~is_active), is_active=False)

    users = users.filter(is_active)
    if len(users) == 0:
        return
    for document in DOCUMENTS:
        families = recipe.families_of(document)
        if families and document not in bags:
            texts = _field_lists(users[_TEXT_COLUMNS.get(document, document)], "text")
            bags[document] = pack_bags(texts, with_habits="posting" in families)
    yield _key_columns(users, is_active=True) | bags | _other_columns(users, recipe)


def _key_columns(users: pa.RecordBatch, is_active: bool) -> dict[str, pa.Array]:
    return {
        "network": users["network"],
        "user_id": users["user_id"],
        "is_active": pa.repeat(is_active, len(users)),
    }


def _other_columns(users: pa.RecordBatch, recipe: Recipe) -> dict[str, pa.Array]:
    """Return those columns of the summaries that are neither keys nor bags."""
    columns = {
        name: users[name] for name in ("n_friends", "n_typical") if name in users.schema.names
    }
    kinds = None
    if "posting" in recipe.families:
        kinds = _field_lists(users["posts"], "kind")
        columns["has_posts"] = pa.array(users["n_posts"].to_numpy() > 0)
    profiles = None
    if recipe.profile_columns:
        profiles = _field_lists(users["profiles"], "values")
        columns["has_profile"] = pa.array(profiles.value_lengths().to_numpy() > 0)
    columns["cells"] = list_cells(len(users), kinds, profiles, recipe.profile_columns)
    return columns


def _field_lists(lists: pa.ListArray, name: str) -> pa.ListArray:
    """Turn lists of structs into lists of one of their fields."""
    return pa.ListArray.from_arrays(lists.offsets, lists.values.field(name))
