"""Writes random YAML that is dense in tags, anchors, aliases and merges."""

import random

STANDARD = "tag:yaml.org,2002:"
TEXTS = {
    "str": ["a", "two words", "<<", "=", "é", "1:30", "0x", "1e", "+0xFFFFFFFFFFFFFFFF", "1__", ""],
    "int": ["0", "-7", "+1_000", "0644", "0o17", "0x1F", "0b11", "0b-11", "9007199254740993"],
    "float": ["1.10", "-0.0", "1e3", ".5", ".2_5", "1.", "08", "1e21", "1234567890123456789.0"],
    "bool": ["y", "No", "ON", "off", "true", "FALSE"],
    "null": ["~", "null", "NULL", ""],
    "timestamp": ["2024-01-31", "2024-1-2 3:4:5.6", "2024-01-02T03:04:05+01:00", "0000-02-29"],
    "binary": ["aGk=", "w6k=", "/w==", "4oI=", "8J+YYQ==", "aGl=", ""],
    "merge": ["<<", "a"],
}
RARE_TEXTS = [
    *(".inf", "-.INF", ".nan", "1e999", "._5", "9223372036854775808", "-9223372036854775809"),
    *("2023-02-29", "2024-01-02T03:04:05", "2024-01-02 24:00:00", "aGk", "aG k=", "aGk=aGk="),
]
# Keys that Go tells apart and that JSON does not, such as 1 and "1", are left out: kubectl keeps
# one of them at random. So a key that is not text is never quoted, nor tagged as text.
TEXT_KEYS = ["a", "b", "c", "d"]
OTHER_KEYS = [
    *("1", "0x1", "!!int '1'", "yes", "on", "!!bool 'y'", "n", "1.10", "-0.0", "!!float 1000000"),
    *("3.4028234e38", "-1e39", "1e-46", "0.00001", "16777217.0", ".inf", "2024-01-31"),
    *("!!binary YQ==", "!!timestamp 2024-01-31", "'<<'", "!!str <<", "!x <<", "!!merge a", "~"),
]
MERGE_KEYS = [
    *["<<", "!!merge <<"] * 3,
    *("!!merge '<<'", f"!<{STANDARD}merge> <<", "! <<", '! "<<"', "!<!> <<", "!!m%65rge <<"),
]


class Generator:
    """`value()` gives the text that follows a key's colon."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        self._anchors = {}

    def value(self):
        self._anchors = {}
        return self._collection("map", 1, flow=self._chance(0.2), size=4)

    def _chance(self, share):
        return self._random.random() < share

    def _pick(self, choices):
        return self._random.choice(list(choices))

    def _tag(self, name):
        name = self._pick([*TEXTS, "map", "seq", "set"]) if self._chance(0.05) else name
        own = [f"!!{name}"] * 5 + [f"!<{STANDARD}{name}>"]
        return self._pick([*own, f"!{name}", f"!<{name}>", "!"])

    def _properties(self, kind, tag, anchored):
        """A tag and an anchor in either order, and the anchor's name. Names are reused."""
        name = self._pick("pqrst") if self._chance(anchored) else None
        if name:
            self._anchors[name] = kind
        words = [word for word in (tag, name and f"&{name}") if word]
        self._random.shuffle(words)
        return "".join(f"{word} " for word in words), name

    def _alias(self, *kinds):
        names = [name for name, kind in self._anchors.items() if kind in kinds]
        if self._chance(0.005):
            return "*p "
        return f"*{self._pick(names)} " if names else None

    def _node(self, depth, flow):
        if self._chance(0.25) and (alias := self._alias("map", "seq", "scalar", "key")):
            return alias
        if depth < 5 and self._chance(0.45):
            return self._collection(self._pick(["map", "map", "seq"]), depth, flow)
        kind = self._pick(TEXTS)
        text = self._pick(RARE_TEXTS if self._chance(0.03) else TEXTS[kind])
        lead, _ = self._properties("scalar", self._chance(0.4) and self._tag(kind), 0.3)
        styles = [text] * 4 if text or lead or not flow else []
        styles += [f"'{text}'", f'"{text}"']
        if not flow:
            styles.append(f"{self._pick(['|', '|-', '>-'])}\n{'  ' * depth}{text}")
        return lead + self._pick(styles)

    def _collection(self, kind, depth, flow, size=None, item=None):
        size = self._random.randrange(4) if size is None else size
        flow = flow or not size or self._chance(0.3)
        unfinished = object()
        lead, name = self._properties(unfinished, self._chance(0.15) and self._tag(kind), 0.5)
        item = item or (self._entry if kind == "map" else self._node)
        items = [item(depth + 1, flow) for _ in range(size)]
        if self._anchors.get(name) is unfinished:
            self._anchors[name] = kind
        if flow:
            return lead + ("{%s}" if kind == "map" else "[%s]") % ", ".join(items)
        dash = "- " if kind == "seq" else ""
        return lead + "".join(f"\n{'  ' * depth}{dash}{item}" for item in items)

    def _entry(self, depth, flow):
        merges = self._chance(0.3)
        key = self._properties("key", None, 0.1)[0] + self._pick(MERGE_KEYS) if merges else None
        key = key or self._key()
        if self._chance(0.1):
            key = f"? {key} " if flow else f"? {key}\n{'  ' * (depth - 1)}"
        if not merges:
            return f"{key}: {self._node(depth, flow)}"
        if self._chance(0.35):
            return f"{key}: {self._collection('seq', depth, flow, item=self._merged)}"
        return f"{key}: {self._merged(depth, flow)}"

    def _key(self):
        if self._chance(0.1) and (alias := self._alias("key")):
            return alias
        if self._chance(0.15):
            return self._pick(OTHER_KEYS)
        lead, _ = self._properties("key", self._chance(0.2) and self._tag("str"), 0.1)
        return lead + self._pick(TEXT_KEYS)

    def _merged(self, depth, flow):
        if self._chance(0.01):
            return self._pick(["a", "~", "[[]]"])
        alias = self._chance(0.7) and self._alias("map")
        return alias or self._collection("map", depth, flow, size=None if depth < 5 else 0)
