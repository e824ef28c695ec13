"""The features of a tag in a circle: Qin et al.'s (2016) eight, and three more.

They are computed from a few counts, whoever made those. `candidates` counts the tags of circles in
ego networks. `dimension_tags` counts those of social dimensions, with the graph as the network.
"""

from typing import NamedTuple

import numpy as np

from coterie.arrays.types import Bools, Floats, Ints

FEATURE_NAMES = (
    "share",  # the share of the members who own the tag
    "closeness",  # the owners' mean number of links inside the circle
    "tf",  # the tag's share of all tags in the circle
    "idf",  # log(the ego's circles ÷ those with the tag)
    "tf_idf",  # the product of those two
    "one_owner",  # whether only one person in the whole network owns it
    "one_circle",  # whether only one circle has it
    "may_name",  # whether its type may name a circle
    "phi",  # the correlation of owning the tag with being a member
    "spread",  # √(the share of the network who own it)
    "match",  # 2 (owners − 1) ÷ (owners in the network + members)
)

N_PAPER_FEATURES = 8
"""The paper's features come first in `FEATURE_NAMES`."""

_ASSUMED_NON_OWNERS = 2
"""Added to the people outside a circle, since one or two do not show that a tag is common there."""


class TagCounts(NamedTuple):
    """What the features are computed from, with an element for each pair of a circle and a tag."""

    n_owners: Ints  # members of the circle who own the tag
    n_members: Ints  # members of the circle
    n_owner_links: Ints  # links inside the circle, summed over those owners
    n_circle_tags: Ints  # all tags of all the members, with repeats
    n_circles_with_tag: Ints  # circles of the network in which some member owns the tag
    n_circles: Ints  # circles of the network
    n_network_owners: Ints  # people in the network who own the tag
    network_size: Ints  # people in the network
    may_name: Bools  # whether the tag's type may name a circle

    @property
    def share(self) -> Floats:
        """The share of the members who own the tag."""
        return self.n_owners / self.n_members

    @property
    def is_telling(self) -> Bools:
        """Whether the tag sets the circle apart: outside, it is rarer, and most people lack it."""
        n_outsiders = self.network_size - self.n_members + _ASSUMED_NON_OWNERS
        outside_share = (self.n_network_owners - self.n_owners) / n_outsiders
        return np.asarray((outside_share < self.share) & (outside_share <= 0.5))

    def features(self) -> list[Floats]:
        """Compute one float64 array for each of `FEATURE_NAMES`, in that order."""
        tf = self.n_owners / self.n_circle_tags
        idf = np.log(self.n_circles / self.n_circles_with_tag)
        features = {
            "share": self.share,
            "closeness": self.n_owner_links / self.n_owners,
            "tf": tf,
            "idf": idf,
            "tf_idf": tf * idf,
            "one_owner": (self.n_network_owners == 1).astype(np.float64),
            "one_circle": (self.n_circles_with_tag == 1).astype(np.float64),
            "may_name": self.may_name.astype(np.float64),
            "phi": phi_coefficient(
                self.n_owners, self.n_members, self.n_network_owners, self.network_size
            ),
            "spread": np.sqrt(self.n_network_owners / self.network_size),
            "match": 2 * (self.n_owners - 1) / (self.n_network_owners + self.n_members),
        }
        return [features[name] for name in FEATURE_NAMES]


def phi_coefficient(n_both: Ints, n_members: Ints, n_owners: Ints, n_people: Ints) -> Floats:
    """Compute the correlation of being a member with owning a tag, among `n_people`.

    It is 0 where everyone or no one is a member, or an owner.
    """
    members = n_members.astype(np.float64)
    owners = n_owners.astype(np.float64)
    covariance = n_people * n_both - members * owners
    variance_product = members * (n_people - members) * owners * (n_people - owners)
    return covariance / np.sqrt(np.maximum(variance_product, 1))
