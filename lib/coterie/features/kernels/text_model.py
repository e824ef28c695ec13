"""Learning a vocabulary, an SVD and topics from bags of words, and turning bags into features."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array
lazy from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from coterie.arrays.hashing import sort_by_id_hash
from coterie.arrays.packing import Payload
from coterie.arrays.reduction import max_components, rescale, smoothed_idf, svd_components
from coterie.arrays.types import Bools, Floats, Ints
from coterie.features.kernels.bags import merge_columns, unpack_bags
from coterie.features.kernels.columns import Columns, dense_columns, named_columns, numbered_columns
from coterie.features.kernels.habits import HABIT_PATTERNS
from coterie.features.kernels.lexicon import Lexicon
from coterie.features.kernels.topics import fit_topics, infer_shares

MAX_WORDS = 50_000
MAX_TOPIC_WORDS = 20_000
"""More reach rarer words, but each is a dense row of the model that is sent with every task."""

MIN_USERS_PER_WORD = 2
"""A word that only one user writes would expose that user to whoever reads the model."""

MAX_TOPIC_WORD_SHARE = 0.6
"""Topics leave out the words that more than this share of users write.

This is a stop list for any language, though in short texts few words reach it. So English stop
words are left out as well. A lower share would lose the words of large topics.
"""

N_TOP_WORDS = 15
"""The words that are listed to describe a topic."""


class TextModel(NamedTuple):
    """What is learnt from one kind of document, such as a network's posts."""

    vocabulary: pa.Array  # [n_words], from the word with the most users down
    idf: Floats  # [n_words] inverse document frequencies
    projection: Floats | None  # [n_words, n_components] the SVD of TF-IDF, if it was fitted
    topic_words: Ints  # [n_topic_words] indices into the vocabulary
    topics: Floats | None  # [n_topic_words, n_topics] LDA's parameters, if they were fitted

    def gives(self, family: str) -> bool:
        """Say whether the model was fitted for a family of words, or for one of topics."""
        return (self.projection if family.endswith("words") else self.topics) is not None

    def tf_idf(self, counts: csr_array) -> csr_array:
        """Turn counts [n_users, n_words] into sublinear TF-IDF, with rows of unit length."""
        frequencies = 1 + np.log(counts.data)
        matrix = csr_array((frequencies, counts.indices, counts.indptr), shape=counts.shape)
        return rescale(matrix, self.idf, unit=True)

    def without_words(self, is_dropped: Bools) -> TextModel:
        """Drop some words [n_words] from the vocabulary. The model's columns keep their meaning."""
        is_kept = ~is_dropped
        new_index = np.cumsum(is_kept) - 1
        is_kept_in_topics = is_kept[self.topic_words]
        return TextModel(
            vocabulary=self.vocabulary.filter(is_kept),
            idf=self.idf[is_kept],
            projection=None if self.projection is None else self.projection[is_kept],
            topic_words=new_index[self.topic_words[is_kept_in_topics]],
            topics=None if self.topics is None else self.topics[is_kept_in_topics],
        )

    def top_words(self) -> list[list[str]]:
        """Return each topic's most telling words, best first.

        A word counts by what it adds to the topic's divergence from the mean of all topics, so the
        words that fill every topic, in whatever language, do not lead any.
        """
        if self.topics is None:
            return []
        in_topic = self.topics / self.topics.sum(axis=0)
        divergences = in_topic * np.log(in_topic / in_topic.mean(axis=1, keepdims=True))
        best = np.argsort(-divergences.T, axis=1, kind="stable")[:, :N_TOP_WORDS]
        return [self.vocabulary.take(self.topic_words[indices]).to_pylist() for indices in best]


def fit_text_model(
    bags: pa.Table, with_words: bool, with_topics: bool, n_topics: int | None, seed: int
) -> Payload:
    """Fit a `TextModel` to bags of words, and return its fields.

    `with_words` asks for the projection and `with_topics` for the topics. Either is None if there
    are no words to fit it to.
    """
    # The order of hashes is random, as `fit_topics` needs, and does not depend on the rows' order.
    counts, terms = unpack_bags(sort_by_id_hash(bags))
    users_per_term = np.bincount(counts.indices, minlength=len(terms))
    term_indices = _choose_vocabulary(terms, users_per_term)
    counts = counts[:, term_indices]

    max_users = max(MAX_TOPIC_WORD_SHARE * len(bags), MIN_USERS_PER_WORD)
    vocabulary = terms.take(term_indices)
    is_stop_word = np.asarray(pc.is_in(vocabulary, pa.array(ENGLISH_STOP_WORDS, terms.type)))
    is_common = users_per_term[term_indices] > max_users
    topic_words = np.flatnonzero(~is_stop_word & ~is_common)[:MAX_TOPIC_WORDS]
    model = TextModel(
        vocabulary=vocabulary,
        idf=smoothed_idf(counts),
        projection=None,
        topic_words=topic_words,
        topics=None,
    )
    if with_words and len(term_indices):
        projection = svd_components(model.tf_idf(counts), max_components(len(bags)), seed)
        model = model._replace(projection=projection)
    if with_topics and len(topic_words):
        model = model._replace(topics=fit_topics(counts[:, topic_words], n_topics, seed))
    return model._asdict()


def text_columns(
    bags: pa.StructArray, model: TextModel | None, lexicon: Lexicon, families: Collection[str]
) -> Iterator[Columns]:
    """Yield those of these families that the model supports, for some users' bags of words.

    A user who wrote no words gets only the family "posting".
    """
    if "posting" in families:
        habits = bags.field("habits")
        shares = habits.flatten().to_numpy().reshape(-1, len(HABIT_PATTERNS))
        yield dense_columns(
            "posting", HABIT_PATTERNS, shares, habits.value_lengths().to_numpy() > 0
        )
    has_words = bags.field("words").to_numpy() > 0
    if not has_words.any():
        return
    counts, terms = unpack_bags(pa.RecordBatch.from_struct_array(bags.filter(has_words)))
    if "lexicon" in families or "emotion" in families:
        shares = lexicon.category_shares(counts, terms)
        if "lexicon" in families:
            yield dense_columns("lexicon", lexicon.categories, shares, has_words)
        if "emotion" in families and (emotions := lexicon.emotion_features(shares)):
            yield named_columns("emotion", emotions, has_words)
    if model is None:
        return

    counts = merge_columns(counts, pc.index_in(terms, model.vocabulary), len(model.vocabulary))
    for family in families:
        if family.endswith("words") and model.projection is not None:
            yield numbered_columns(family, model.tf_idf(counts) @ model.projection, has_words)
        elif family.endswith("topics") and model.topics is not None:
            shares = infer_shares(model.topics, counts[:, model.topic_words])
            yield numbered_columns(family, shares, has_words)


def _choose_vocabulary(terms: pa.Array, users_per_term: Ints) -> Ints:
    """Return the indices of the terms with the most users. Ties go by the alphabet."""
    table = pa.table({"users": users_per_term, "term": terms})
    order = pc.sort_indices(table, [("users", "descending"), ("term", "ascending")]).to_numpy()
    is_shared = users_per_term[order] >= MIN_USERS_PER_WORD
    return order[is_shared][:MAX_WORDS]
