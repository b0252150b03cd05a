"""The words of the entities' texts, which show a likeness or a mention without any encoder."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Floats, Ints, expand_spans
from ..models.labels import NAME, Labels
from .search import Pairs

WORDS_PER_TEXT = 24
WORDS_PER_TITLE = 3
LETTERS_PER_WORD = 7  # so that most forms of a long word are one, in any language
MAX_HOLDERS = 2000  # of a word that finds similar texts. A commoner one says little
NO_WORD = 0


class Words:
    """Each entity's first words, as numbers. Those of its title are listed apart too.

    The title is its name, or else its description up to the first punctuation.
    """

    def __init__(self, entities: Labels) -> None:
        texts = entities.descriptions
        titles = pc.list_element(pc.split_pattern_regex(texts, r"[,:;(]| - ", max_splits=1), 0)
        if entities.has_names:
            titles = pc.coalesce(entities.attributes[NAME], titles)
            texts = pc.binary_join_element_wise(titles, texts, " ")
        numbered = _number_words(pa.concat_arrays([texts, titles]))
        self.texts = numbered[: len(texts)]  # [entities, WORDS_PER_TEXT], padded with NO_WORD
        self.titles = numbered[len(texts) :, :WORDS_PER_TITLE]
        self._holders = np.bincount(self.texts.ravel(), minlength=numbered.max() + 1)
        self.rarities = np.log((len(texts) + 1) / np.maximum(self._holders, 1), dtype=np.float32)
        self.rarities[NO_WORD] = 0
        self._norms = np.sqrt((self.rarities[self.texts] ** 2).sum(axis=1)) + 1e-9

    def similar(self, entities: Ints) -> tuple[Pairs, Floats]:
        """The entities that share a word with each of these, and the cosines of their texts."""
        starts, owners = self._index
        queries, places = np.nonzero(self.texts[entities])
        words = self.texts[entities[queries], places]
        spans = np.stack([starts[words], starts[words + 1]], axis=1)
        spans *= self._holders[words, None] <= MAX_HOLDERS
        rows, positions = expand_spans(spans)
        keys, slots = np.unique(Pairs(queries[rows], owners[positions]).keys, return_inverse=True)
        pairs = Pairs.from_keys(keys)
        products = np.bincount(slots, self.rarities[words[rows]] ** 2)
        return pairs, products / self._norms[entities[pairs.queries]] / self._norms[pairs.ids]

    def compare(self, anchors: Ints, ids: Ints) -> Iterator[tuple[str, Floats]]:
        """Yield named measures [Q, K] of what anchors [Q] and their candidates have in common."""
        own, others = self.texts[anchors][:, None], self.texts[ids]
        is_shared = (others[..., None] == own[..., None, :]).any(axis=-1)
        products = (self.rarities[others] ** 2 * is_shared).sum(axis=-1)
        yield "cosine", products / self._norms[anchors, None] / self._norms[ids]
        pairs = {"candidate": (ids, anchors[:, None]), "anchor": (anchors[:, None], ids)}
        for whose, (mentioned, holders) in pairs.items():
            title, text = self.titles[mentioned], self.texts[holders]
            matches = (title[..., None] == text[..., None, :]) & (title[..., None] != NO_WORD)
            rarities = self.rarities[title]
            found = (rarities * matches.any(axis=-1)).sum(axis=-1)
            yield f"{whose}_mentioned", found / (rarities.sum(axis=-1) + 1e-9)
            yield f"{whose}_rarity", found
            places = np.where(matches.any(axis=-2), np.arange(WORDS_PER_TEXT), WORDS_PER_TEXT)
            title_length = np.count_nonzero(self.titles[holders], axis=-1)
            yield f"{whose}_place", places.min(axis=-1) - title_length

    @cached_property
    def _index(self) -> tuple[Ints, Ints]:
        """Where each word's entities start in the second array."""
        order = np.argsort(self.texts, axis=None, kind="stable")
        return np.append(0, np.cumsum(self._holders)), order // WORDS_PER_TEXT


def _number_words(texts: pa.Array) -> Ints:
    """The first distinct words of each text, numbered from 1: [texts, WORDS_PER_TEXT]."""
    lists = pc.split_pattern_regex(pc.utf8_lower(texts), r"[^\pL\pM\pN]+")
    words = pc.utf8_slice_codeunits(pc.list_flatten(lists), 0, LETTERS_PER_WORD)
    numbers = 1 + np.asarray(words.dictionary_encode().indices, np.int64)
    pairs = Pairs(np.asarray(pc.list_parent_indices(lists)), numbers)
    pairs = pairs.take(np.asarray(pc.utf8_length(words)) > 0)
    pairs = pairs.take(np.sort(np.unique(pairs.keys, return_index=True)[1]))
    pairs = pairs.take(pairs.places < WORDS_PER_TEXT)
    numbered = np.full((len(texts), WORDS_PER_TEXT), NO_WORD, np.int32)
    numbered[pairs.queries, pairs.places] = pairs.ids
    return numbered
