"""What programs and people write where they have no value."""

import re

_BLANKS = {"", "nan", "na", "n/a", "<na>", "null", "none", "#n/a"}
_PLACEHOLDER = re.compile(
    r"[-.?–—]+|\[\]|-9{3,}|n\.[ad]\.?|tbd|to ?do|unknown|undefined|missing|no[ _]?(label|data)"
    r"|(un|not[ _]?)(label+ed|annotated|classified|assigned|recorded)|((to|for|needs)[ _]?)?review"
)
# Such as #REF!, #NAME? and #N/A, in any language of the spreadsheet.
_ERROR = re.compile(r"#[¡¿]?[^\W\d][\w/.]*[!?]|#(N/[ABD]|NV|Н/Д|GETTING_DATA)|#{3,}|Err:\d{3}")  # noqa: RUF001


def is_blank(text: str) -> bool:
    return text.lower() in _BLANKS


def is_spreadsheet_error(text: str) -> bool:
    return _ERROR.fullmatch(text) is not None


def is_placeholder(text: str) -> bool:
    """Whether it probably stands for no value."""
    return is_blank(text) or _PLACEHOLDER.fullmatch(text.lower()) is not None or is_spreadsheet_error(text)
