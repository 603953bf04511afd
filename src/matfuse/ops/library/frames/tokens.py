"""The operator that splits documents into tokens. The work is in `tokenizer`."""

from matfuse.ops.definition import operator
from matfuse.values.frame import Frame


@operator("tokenize")
def TOKENIZE(target: Frame, spec: str, max_tokens: int) -> Frame:
    """Each document's words or n-grams, by position, count or hash, as the JSON `spec` says."""
    from matfuse.ops.library.frames.tokenizer import tokenize

    return tokenize(target, spec, max_tokens)
