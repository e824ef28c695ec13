"""What the executors need to know about one network, to make its features."""

from typing import Literal, NamedTuple

DOCUMENTS = ("topics", "followee_topics", "retweet_topics", "bio_words")
"""A user has up to four documents: their own text, their followees' bios, the bios of those whom
they retweet, and their own bio if their own text is posts. Each is known by one of its families."""

OWN_DOCUMENT = DOCUMENTS[0]
BIO_DOCUMENT = DOCUMENTS[-1]

OWN_TEXT_FAMILIES = ("lexicon", "emotion", "words", "topics", "posting")
"""The families that come from a user's own document."""


class Recipe(NamedTuple):
    """Which features a network gets, and for whom.

    Attributes:
        families: The families that the settings ask for and the network's tables allow.
        main_table: The first of posts, profiles and edges that the network has. It decides who is
            active, and which text is a user's own.
        min_activity: An active user has this many posts, or words in their profile if profiles are
            the main table. With only edges, everyone is active.
        has_post_kinds: Whether the posts have a column `kind`.
        profile_columns: The casefolded names of the profiles' columns.
        decimal_comma: Whether the profiles come from a file that writes one half as 0,5.
        has_typical: Whether some users are listed as typical of the label.
    """

    families: tuple[str, ...]
    main_table: Literal["posts", "profiles", "edges"]
    min_activity: int
    has_post_kinds: bool = False
    profile_columns: tuple[str, ...] = ()
    decimal_comma: bool = False
    has_typical: bool = False

    def families_of(self, document: str) -> list[str]:
        """Return those of the families that come from one of `DOCUMENTS`."""
        possible = OWN_TEXT_FAMILIES if document == OWN_DOCUMENT else (document,)
        return [family for family in possible if family in self.families]

    def modelled_families(self, document: str) -> list[str]:
        """Return those of a document's families that need a text model."""
        return [family for family in ("words", document) if family in self.families_of(document)]
