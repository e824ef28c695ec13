"""Bringing all that the networks' tables say about each user together, with one shuffle.

Each table's rows become records, which have `network`, `user_id`, and some columns of their own.
The records are stacked and grouped by user, and `kernels.summaries` sums up each group.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F
from pyspark.sql import types as T

from coterie.features.kernels.bags import COUNT_DTYPE
from coterie.features.kernels.cells import MAX_CATEGORY_LENGTH
from coterie.features.kernels.recipe import DOCUMENTS, Recipe
from coterie.features.kernels.summaries import SUMMARY_SCHEMA, summarize_users
from coterie.features.network import Network
from coterie.spark.batches import arrow_schema, map_batches
from coterie.tables import ids, text
from coterie.tables.identifiers import quoted_column
from coterie.tables.scratch import Scratch

MAX_TEXTS_PER_USER = 5000
MAX_TEXT_CHARACTERS = 10_000
"""These bound each list of one user's row in Python. Larger values see more of a prolific user."""


class DocumentSize(NamedTuple):
    """The size of one of `DOCUMENTS`, over a network's active users."""

    users: int  # those whose bag is not empty
    terms: float  # the sum of their bags' distinct words


class NetworkSize(NamedTuple):
    """What was counted of one network while its summaries were stored."""

    active: int
    inactive: int
    documents: dict[str, DocumentSize]  # those that need a text model


class Summaries(NamedTuple):
    """The stored summaries of all networks' active users."""

    rows: DataFrame  # as in `kernels.summaries`
    sizes: dict[str, NetworkSize]  # by network
    has_prefixed_ids: bool  # some id has a colon, as that of an unclaimed account does

    def users_of(self, network: str) -> DataFrame:
        """Return the distinct `user_id` of a network's active users."""
        return self.rows.where(F.col("network") == network).select("user_id")


def summarize(networks: Sequence[Network], scratch: Scratch) -> Summaries:
    """Store a summary of each active user of each network, and count the users as that is done."""
    recipes = {network.name: network.recipe for network in networks}
    tables = [records for network in networks for records in _records(network)]
    records = reduce(partial(DataFrame.unionByName, allowMissingColumns=True), tables)
    task = partial(summarize_users, recipes=recipes, schema=arrow_schema(SUMMARY_SCHEMA))
    rows = map_batches(_group_by_user(records), task, SUMMARY_SCHEMA)

    observation = Observation()
    observed = rows.observe(observation, *_size_metrics(recipes))
    stored = scratch.materialize("summaries", observed.where("is_active"))
    metrics = observation.get

    sizes = {}
    for index, (name, recipe) in enumerate(recipes.items()):
        documents = {
            document: DocumentSize(
                metrics[f"{document}_{index}"], metrics[f"{document}_terms_{index}"]
            )
            for document in DOCUMENTS
            if recipe.modelled_families(document)
        }
        sizes[name] = NetworkSize(
            metrics[f"active_{index}"], metrics[f"inactive_{index}"], documents
        )
    return Summaries(stored, sizes, metrics["has_prefixed_ids"])


def _records(network: Network) -> Iterator[DataFrame]:
    """Yield the records of each table. `is_member` marks those that make their user a member."""
    name = F.lit(network.name).alias("network")
    is_member = F.lit(True).alias("is_member")
    if (posts := network.posts) is not None:
        kind = _cell(F.col("kind")) if network.recipe.has_post_kinds else F.lit(None).cast("string")
        post = _text_item(F.col("text"), kind.alias("kind"))
        yield posts.select(name, "user_id", is_member, post.alias("posts"))
    if (profiles := network.profiles) is not None:
        profile = _profile_item(profiles, has_posts=network.posts is not None)
        yield profiles.select(name, "user_id", is_member, profile.alias("profiles"))
    if (follows := network.follows) is not None:
        rows, columns = _edge_columns(follows, network, "followee_topics")
        yield rows.select(name, is_member, *columns)
        followed = follows.select(F.col("dst").alias("user_id")).distinct()
        yield followed.select(name, "user_id", is_member)
    if network.retweets is not None:
        rows, columns = _edge_columns(network.retweets, network, "retweet_topics")
        yield rows.select(name, *columns)


def _text_item(content: Column, *fields: Column) -> Column:
    """Return a struct of a text and other fields, after the hash by which texts are sampled."""
    content = F.substring(content, 1, MAX_TEXT_CHARACTERS)
    return F.struct(F.xxhash64(content).alias("hash"), content.alias("text"), *fields)


def _profile_item(profiles: DataFrame, has_posts: bool) -> Column:
    """Return a profile's `values`, in which a list or a map is its length, and its `text`.

    That is only the bio if the network has posts, and otherwise every column of text.
    """
    texts = []
    values = []
    for field in profiles.schema.fields[1:]:
        column = quoted_column(field.name)
        is_wanted = field.name == "bio" or not has_posts
        if is_wanted and field.dataType.simpleString() in ("string", "array<string>"):
            texts.append(column)
        if isinstance(field.dataType, T.ArrayType | T.MapType):
            column = F.nullif(F.size(column), F.lit(0))
        values.append(column.cast("string"))
    cells = F.transform(F.array(*values).cast("array<string>"), _cell)
    return _text_item(F.concat_ws("\n", *texts), cells.alias("values"))


def _cell(value: Column) -> Column:
    """Trim and casefold a value. One that is too long for a category is cut, but stays too long."""
    return text.casefold(F.substring(F.trim(value), 1, MAX_CATEGORY_LENGTH + 1))


def _edge_columns(
    edges: DataFrame, network: Network, document: str
) -> tuple[DataFrame, list[Column]]:
    """Join edges to what is known of their `dst`, and return them with their records' columns."""
    families = network.recipe.families
    columns = [F.col("src").alias("user_id")]
    if "friends" in families:
        friend = F.nullif("dst", "src")
        columns.append(friend.alias("friends"))
        if network.typical is not None:
            edges, is_typical = ids.flag_listed(edges, network.typical, "dst")
            columns.append(F.when(is_typical, friend).alias("typical_friends"))
    if document in families:
        assert network.profiles is not None
        bios = network.profiles.selectExpr("user_id AS dst", "CAST(bio AS STRING)")
        edges = edges.join(bios, "dst", "left")
        bio = F.when(F.col("bio").isNotNull(), _text_item(F.col("bio"), F.col("dst")))
        columns.append(bio.alias(document))
    return edges, columns


def _group_by_user(records: DataFrame) -> DataFrame:
    """Return the input of `summarize_users`, for the members of each network.

    Edges may repeat, so what comes from them is collected in sets.
    """
    aggregates = {
        "posts": [
            _sample(F.collect_list("posts")).alias("posts"),
            F.count("posts").alias("n_posts"),
        ],
        "profiles": [_sample(F.collect_list("profiles")).alias("profiles")],
        "friends": [F.size(F.collect_set("friends")).alias("n_friends")],
        "typical_friends": [F.size(F.collect_set("typical_friends")).alias("n_typical")],
        **{
            document: [_sample(F.collect_set(document)).alias(document)]
            for document in ("followee_topics", "retweet_topics")
        },
    }
    present = [column for name in records.columns for column in aggregates.get(name, [])]
    is_member = F.bool_or("is_member").alias("is_member")
    return records.groupBy("network", "user_id").agg(is_member, *present).where("is_member")


def _sample(items: Column) -> Column:
    """Cut a list that is too long to the items with the smallest hashes, whatever their order."""
    sample = F.slice(F.sort_array(items), 1, MAX_TEXTS_PER_USER)
    return F.when(F.size(items) > MAX_TEXTS_PER_USER, sample).otherwise(items)


def _size_metrics(recipes: Mapping[str, Recipe]) -> Iterator[Column]:
    """Yield the aggregates to observe, whose names end with the index of their network."""
    is_active = F.col("is_active")
    yield F.bool_or(is_active & F.col("user_id").contains(":")).alias("has_prefixed_ids")
    for index, (name, recipe) in enumerate(recipes.items()):
        is_of_network = F.col("network") == name
        yield F.count_if(is_of_network & is_active).alias(f"active_{index}")
        yield F.count_if(is_of_network & ~is_active).alias(f"inactive_{index}")
        for document in filter(recipe.modelled_families, DOCUMENTS):
            n_terms = F.when(is_of_network, F.length(f"{document}.counts") / COUNT_DTYPE.itemsize)
            yield F.count_if(n_terms > 0).alias(f"{document}_{index}")
            yield F.sum(n_terms).alias(f"{document}_terms_{index}")
