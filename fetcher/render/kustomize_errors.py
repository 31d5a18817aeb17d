"""Takes what kustomize quotes of a file out of its errors, if that might be a Secret's data.

An error is shown in a Subscription's status and in the review of a pull request, to people who may
not read the repository.
"""

import re
from collections.abc import Mapping

_SECRET = re.compile(rb"secretGenerator|\bSecret\b")
# A quotation has no reliable end, so most of these run to the end of the message.
_QUOTATIONS = re.compile(
    "|".join(
        [
            r"(?<=literal sources ).*(?=, expected key=value)",
            r"(?<=line )\[[\d ]*\](?= has invalid utf8)",
            r"(?<=with config: )`.*\n`",
            r"(?<=decoding )[{\[].*[}\]](?=: json)",
            r"(?<=evalsymlink failure on )'[^']*\n.*",
            r"(?<=from )\[patch: .*",
            r"(?<=JSON patch )\[patch: .*",
            r"(?<=invalid utf8 bytes : ).*",
            r"(?<=node contents:\n).*",
            r"(?<=unknown anchor )'.*'",
            r"(?<=cannot decode !!str )`.*`",
            r"(?<=invalid map key: ).*",
            r"map\[string\]interface \{\}\{.*\}(?=: json)",
            r"(?<=can't be set at the same time).*",
            r"(?<=illegally repeats the key ).*",
            r"(?<=out of bounds for value ).*",
        ]
    ),
    re.DOTALL,
)


def without_secrets_in(errors: str, files: Mapping[str, bytes]) -> str:
    """`files` are those of the build."""
    masked, count = _QUOTATIONS.subn("***", errors)
    if not count or not any(map(_SECRET.search, files.values())):
        return errors
    return f"{masked.rstrip()}; *** may hold a Secret's data, and resolve --show-secrets shows it"
