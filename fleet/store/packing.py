"""The values of a run's journal. Each is JSON, and all but the short ones are compressed."""

import zlib
from functools import lru_cache

_LEAST_PACKED_BYTES = 500
# Every task stores its role's instructions and tools, so values of their size are remembered.
_MOST_REMEMBERED_BYTES = 10_000
# How zlib's streams begin, and no JSON does.
_PACKED = b"x"
# What most entries say, which is most of a short one. It is part of the stored format, so it never changes.
_USUAL = (
    b'"kind":"failure","value":{"reason":"","cause":"","final":false,"saved":{"messages":null,"model":"'
    b'"kind":"tool","value":{"text":"","failed":false,"sources":[""],"unknown":false,"readings":[{"name":"'
    b'","has_text":true,"asked":[[1,"",""]],"given":[[1,"lines "]]}],"tool":"read_file"},"read":{"file:'
    b'{"key":"1/1","kind":"reply","value":{"calls":[{"id":"call_","name":"","arguments":{"path":""}}],'
    b'"message":{"role":"assistant","content":null,"tool_calls":[{"id":"call_","type":"function","function":{"name":"'
    b'","arguments":"{\\"path\\": \\"\\"}"}}]},"model":"","input_tokens":,"output_tokens":,"purpose":"work"},'
    b'"seconds":0.,"waited":0.0,"epoch":1,"attempt":1,"time":1,"sent":{"follows":"1/","kept":,"messages":[{"reply":"1/'
    b'"},{"tool":"1/","at":0,"chars":,"rest":{"role":"tool","tool_call_id":"call_","content":""}}],"tools":"'
)


def pack(plain: bytes) -> bytes:
    if len(plain) < _LEAST_PACKED_BYTES:
        return plain
    return _packed(plain) if len(plain) <= _MOST_REMEMBERED_BYTES else _packed.__wrapped__(plain)


@lru_cache(maxsize=64)
def _packed(plain: bytes) -> bytes:
    packer = zlib.compressobj(zdict=_USUAL)
    return packer.compress(plain) + packer.flush()


def unpack(stored: bytes) -> bytes:
    return zlib.decompressobj(zdict=_USUAL).decompress(stored) if stored.startswith(_PACKED) else stored
