"""Count the lines of every file under the working folder by log level, and print a report."""

# This is the demo coder's answer. It keeps to the Python that both sandboxes have.
import json
import os
import re
from pathlib import Path
from typing import Any

MAX_BYTES = 200_000_000
NO_LEVEL = "no level"
SPELLINGS = {
    "TRACE": "trace verbose trce trc vrb",
    "DEBUG": "debug dbug dbg",
    "INFO": "info information informational inf",
    "NOTICE": "notice",
    "WARNING": "warning warn wrn",
    "ERROR": "error err erro severe",
    "CRITICAL": "critical crit alert",
    "FATAL": "fatal ftl panic emerg emergency",
}
LEVELS = {word: level for level, words in SPELLINGS.items() for word in words.split()}
NUMBERED = {"10": "TRACE", "20": "DEBUG", "30": "INFO", "40": "WARNING", "50": "ERROR", "60": "FATAL"}  # pino, bunyan
LETTERED = {"I": "INFO", "W": "WARNING", "E": "ERROR", "F": "FATAL"}  # glog
KEYS = ["level", "levelname", "level_name", "loglevel", "log_level", "log.level", "lvl", "severity", "@l", "@level"]
PACKED = (b"\x1f\x8b", b"PK\x03\x04", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")

LEVEL_WORD = re.compile(r"\b(?:" + "|".join(LEVELS) + r")\b", re.I)
LEVEL_KEY = re.compile(r"""["']?\b(?:""" + "|".join(KEYS) + r""")["']?\s*[=:]\s*["']?$""", re.I)
GLOG = re.compile(r"[IWEF]\d{4} \d\d:")
COLOUR = re.compile("\x1b" + r"\[[0-9;]*m")
STAMP = re.compile(r"(?:[A-Z][a-z]{2},? +){0,2}\W?\d")
ASIDE = re.compile(r'\[[^\]]*\]|\([^)]*\)|"[^"]*"|\b(?:[A-Z][a-z]{2},? +){1,2}\d')
PROSE = re.compile(r"[A-Za-z][a-z]*[,.]?")


def level_of(line: str) -> str:
    if "\x1b" in line:
        line = COLOUR.sub("", line)
    if line.lstrip().startswith("{"):
        try:
            return level_of_record(json.loads(line))
        except (ValueError, RecursionError):
            pass
    if GLOG.match(line):
        return LETTERED[line[0]]
    line = line[:2000]
    for found in LEVEL_WORD.finditer(line):
        if is_level(line[: found.start()], found.group(0), line[found.end() :]):
            return LEVELS.get(found.group(0).lower(), NO_LEVEL)
    return NO_LEVEL


def level_of_record(record: dict[str, Any]) -> str:
    fields = {key.lower(): value for key, value in record.items()}
    for key in KEYS:
        word = str(fields.get(key)).strip().lower()
        if word in LEVELS or word in NUMBERED:
            return LEVELS.get(word) or NUMBERED[word]
    inner = fields.get("log")  # Docker wraps a line in it, and Elastic a record
    if isinstance(inner, dict):
        return level_of_record(inner)
    return level_of(inner) if isinstance(inner, str) else NO_LEVEL


def is_level(before: str, word: str, after: str) -> bool:
    """Whether this word is the line's level, and not a part of its message."""
    key = LEVEL_KEY.search(before[-20:])
    if key:
        return before[: -len(key.group(0))].count('"') % 2 == 0
    left, right = before[-1:], after[:1]
    is_quoted = before.count('"') % 2 == 1 and left + right != '""'
    if is_quoted or left in ("=", "?", "&") or right == "=" or before.endswith((': "', ':"', '="')):
        return False
    words = len([part for part in ASIDE.sub(" ", before).split() if PROSE.fullmatch(part)])
    most_words = 2 if STAMP.match(before) else 1  # room for the names of a host and a program
    if word.isupper():
        return words <= most_words and not before.endswith(" /")
    if left in (".", "-", "/") or (right in (".", "-", "/", "(") and after[1:2].strip() != ""):
        return False
    is_set_off = after.lstrip()[:1] in ("]", ">", "|") or after.startswith((" - ", "\t"))
    if is_set_off or (right == ":" and before.rstrip().endswith((":", "]"))):
        return words <= most_words
    return words == 0 and (before == "" or before.strip() != "")


def read_lines(path: Path) -> list[str]:
    if not path.is_file():
        raise ValueError("not a regular file")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"larger than {MAX_BYTES:,} bytes")
    data = path.read_bytes()
    if data.startswith(PACKED):
        raise ValueError("compressed")
    text = data.decode(encoding_of(data), "replace").removeprefix("\ufeff")
    head = text[:4000]
    if head.startswith("%PDF") or len(re.findall("[\x00-\x07\x0e-\x1a]", head)) * 20 > len(head):
        raise ValueError("binary")
    lines = text.split("\n" if "\n" in text else "\r")
    if lines[-1] == "":
        lines.pop()
    return lines


def encoding_of(data: bytes) -> str:
    """The sandbox's subset of Python has no json.detect_encoding."""
    if data.startswith((b"\xff\xfe\0\0", b"\0\0\xfe\xff")):
        return "utf-32"
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "utf-16"
    zeros = [byte == 0 for byte in data[:8]]
    if zeros == [False, True] * 4:
        return "utf-16-le"
    return "utf-16-be" if zeros == [True, False] * 4 else "utf-8"


def visible_files(folder: str, unread: dict[str, str]) -> list[str]:
    try:
        names = sorted(os.listdir(folder or "."))
    except OSError:
        unread[folder] = "cannot be listed"
        return []
    files = []
    for name in [folder + name for name in names if not name.startswith(".")]:
        try:
            if not Path(name).is_dir():
                files.append(name)
            elif Path(name).is_symlink():
                unread[name] = "a link to a folder"
            else:
                files += visible_files(name + "/", unread)
        except OSError:
            unread[name] = "cannot be opened"
    return files


def as_markdown(name: str) -> str:
    if not name.isprintable():
        name = repr(name)[1:-1]
    return re.sub(r"([\\`*\[\]<>|&~]|\b_|_\b)", r"\\\1", name)


def table(counts: dict[str, dict[str, int]], total: dict[str, int]) -> list[str]:
    columns = [level for level in [*SPELLINGS, NO_LEVEL] if level in total]
    rows = [["File", *columns, "Lines"], ["---", *["---:" for _ in columns], "---:"]]
    for name, row in [*[(as_markdown(name), row) for name, row in counts.items()], ("**Total**", total)]:
        rows.append([name, *[str(row.get(level, 0)) for level in columns], str(sum(row.values()))])
    return ["| " + " | ".join(row) + " |" for row in rows]


def report() -> str:
    counts: dict[str, dict[str, int]] = {}
    total: dict[str, int] = {}
    unread: dict[str, str] = {}
    for name in visible_files("", unread):
        try:
            lines = read_lines(Path(name))
        except (OSError, ValueError) as error:
            unread[name] = "cannot be opened" if isinstance(error, OSError) else str(error)
            continue
        counts[name] = {}
        for line in lines:
            level = level_of(line)
            counts[name][level] = counts[name].get(level, 0) + 1
            total[level] = total.get(level, 0) + 1
    text = ["# Log lines by level", ""]
    if counts:
        text += [*table(counts, total), "", "Each line counts once. A level word inside a message does not count."]
    else:
        text.append("The folder has no log files that can be read, so nothing was counted.")
    if unread:
        text += ["", "## Unread files", "", *[f"- {as_markdown(name)}: {why}" for name, why in unread.items()]]
    return "\n".join(text)


if __name__ == "__main__":
    print(report())
