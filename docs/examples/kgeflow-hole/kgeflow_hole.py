"""HolE, whose score is the relation's dot product with the circular correlation of h and t."""

from numpy.fft import irfft, rfft

from kgeflow.plugins import DOT, Definition


def convolve(heads, relations):
    return irfft(rfft(heads) * rfft(relations), heads.shape[-1])


def correlate(tails, relations):
    return irfft(rfft(tails) * rfft(relations).conj(), tails.shape[-1])


HOLE = Definition(
    "HolE",
    formula="r·(h ⋆ t)",
    paper="Nickel et al. 2016",
    tail_query=convolve,
    head_query=correlate,
    comparator=DOT,
)
