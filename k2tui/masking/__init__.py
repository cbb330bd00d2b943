"""Replaces secrets and personal data with pseudonyms. masker.py is the place to start.

Nothing calls this package for a record but `capture.visible`, so that every output is masked alike.
"""

from k2tui.masking.masker import Masker, mask_text
from k2tui.masking.pseudonyms import WITHHELD, count_pseudonyms, describe_counts, masked_sentences

__all__ = ["WITHHELD", "Masker", "count_pseudonyms", "describe_counts", "mask_text", "masked_sentences"]
