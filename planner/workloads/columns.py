"""What a column's heading means: one of clplan's columns, another tool's setting, or nothing."""

import difflib
import re
from functools import lru_cache
from typing import NamedTuple

_SPELLINGS = {
    **{word: (f"{word}h", f"{word}w") for word in ("stride", "dilation", "pad")},
    **{f"padding{side}": (f"pad{side}",) for side in "hw"},
    **{f"transpose{side}": (f"trans{side}",) for side in "ab"},
    "padding": ("padh", "padw"),
    "kernelsize": ("kernelh", "kernelw"),
    "batchsize": ("batch",),
    "group": ("groups",),
}
_BEFORE = (
    "num|no|nr|is|has|use|with|fused?|conv|mini|zero|same|in|input|out|output|weights?|data|value"
    "|elem|element|memory|compute|acc|math|vertical|horizontal|[abchnwxy]"
)
_AFTER = (
    "size|sz|count|dim|mode|type|rate|factor|add|fn|function|height|width|depth|top|bottom|left"
    "|right|begin|end|before|after|in|out|e?s|e?d|[abchwxyz0-9]"
)
_OFF = "0|0.0|false|no|none|off"


class Setting(NamedTuple):
    """Something that changes a problem, under the names that other tools give it."""

    words: str
    """A pattern. They also count with other words around them, as in `conv_stride_x`."""
    short: str
    """Names that count only alone."""
    neutral: str
    """The values that change nothing."""
    columns: str = ""
    """Those that say it here."""

    def is_named(self, name: str) -> bool:
        pattern = f"({_BEFORE}){{,3}}({self.words})({_AFTER}){{,3}}"
        return name in self.short.split("|") or bool(re.fullmatch(pattern, name))


_SETTINGS = (
    Setting("batch", "b|bs|bsz", "1", "batch"),
    Setting("stride", "s|sh|sw|u|v", "1", "stride_h and stride_w"),
    Setting("dilate|dilation|dil", "dh|dw", "1", "dilation_h and dilation_w"),
    Setting("(out|output)pad(ding)?", "adj", "", "output_pad_h and output_pad_w"),
    Setting("pad|padding", "p|ph|pw", "0|valid|zeros", "pad_h and pad_w"),
    Setting("group|depthwise", "g", "1", "groups"),
    Setting("trans|transpose", "ta|tb|at|bt|opa|opb", f"{_OFF}|n|nn", "trans_a, trans_b and op"),
    Setting("d?type|precision", "prec|bits|half|fp16|fp64", "", "dtype"),
    Setting("optype|deconv", "operation|operator|direction", "forward|fwd|fprop", "op"),
    Setting("reduc(e|tion)(op)?", "", "", "reduction"),
    Setting("axis|axes", "dim", "", "outer, length and inner"),
    Setting("layout|format|storageorder", "", "nchw|oihw|row-major|row_major|row|nn"),
    Setting("depth|kerneld(epth)?", "d|kd|alpha", "1|1.0"),
    Setting("bias|residual|activation|relu|epilogue|sparsity", "act|beta", _OFF),
    Setting("channelslast|col(umn)?major", "lda|ldb|ldc", _OFF),
)


@lru_cache(1024)
def plain(text: str) -> str:
    """What counts of a column's name, or of a word in a cell: `Trans A` is `trans_a`."""
    return re.sub(r"[\W_]", "", text.lower())


@lru_cache(1024)
def columns_of(heading: str) -> tuple[str, ...]:
    """The plain names of the columns that it stands for: `stride` is both strides."""
    return _SPELLINGS.get(plain(heading), (plain(heading),))


@lru_cache(1024)
def setting_of(
    heading: str, required: tuple[str, ...], optional: tuple[str, ...]
) -> Setting | None:
    """What a heading that is none of a row's columns may mean, apart from a remark in brackets. It
    may be an optional one mistyped, or any numbered as pandas does a second of one name."""
    name = plain(re.sub(r"\(.*\)|\[.*\]|\.[0-9]+$", "", heading))
    for setting in _SETTINGS:
        if name and setting.is_named(name):
            return setting
    for column in (*required, *optional):
        own = plain(column)
        alike = column in optional and own[0] == name[:1] and abs(len(own) - len(name)) <= 1
        if own == name or (alike and difflib.SequenceMatcher(None, own, name).ratio() >= 0.8):
            return Setting(own, "", "", column)
    return None
