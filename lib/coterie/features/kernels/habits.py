"""Posting behaviour: what a post may contain."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coterie.arrays.types import Bools
from coterie.features.kernels.tokens import EMOJI, URL

_SLANG = (
    "ain't|bae|bro|bruh|cuz|dude|dunno|fam|gimme|gonna|gotta|haha|hehe|innit|kinda|lemme|meh|nah|"
    "nope|noob|plz|pls|sorta|sup|tho|thx|ur|wanna|wassup|y'all|yall|yay|yeah|yep|yo|yup"
)
_ACRONYMS = (
    "afaik|asap|brb|btw|dm|ftw|fwiw|fyi|icymi|idk|ikr|imho|imo|irl|jk|lmao|lmk|lol|ngl|nvm|omg|"
    "rofl|smh|tbh|tbt|tgif|ttyl|wtf|yolo"
)
_EDGE = r"[^\pL\pN_]"

PATTERNS = {
    "emoticons": rf"{EMOJI}|(?:^|\s)(?:[:;=]['-]?[)(DPp/|*O]+|<3|\^_*\^|-_+-|[xX]D)(?:$|[\s.,!?])",
    "slang": rf"(?i)(?:^|{_EDGE})(?:{_SLANG})(?:$|{_EDGE})",
    "acronyms": rf"(?i)(?:^|{_EDGE})(?:{_ACRONYMS})(?:$|{_EDGE})",
    "hashtags": r"(?:^|[^\w&/])[#＃]\pN*[\pL_]",
    "urls": URL,
    "mentions": r"(?:^|[^\w/])[@＠][\pL\pN_]",
}


def habits_of(texts: pa.Array) -> Bools:
    """[posts, patterns]"""
    found = (pc.match_substring_regex(texts, p).fill_null(False) for p in PATTERNS.values())
    return np.column_stack([np.asarray(column) for column in found])
