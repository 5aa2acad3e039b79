"""Which addresses a model may reach."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from fleet.settings.services import Allowed

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# `is_global` passes these in some releases of Python, or in all: protocol assignments, the old 6to4 relays, Azure's
# address for its host agent, and documentation.
_NOT_PUBLIC = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "3fff::/20")))


def is_permitted(host: str, address: str, port: int, allow: Iterable[str]) -> bool:
    """Whether `address`, which `host` resolved to, is public or allowed.

    Judging only what the resolver returned covers every spelling that it takes, such as `0x7f.1` or `2130706433`.
    """
    ip = ip_address(address)
    if isinstance(ip, IPv6Address) and ip.ipv4_mapped:
        ip = ip.ipv4_mapped
    return _is_public(ip) or any(_covers(Allowed.parse(entry), host, ip, port) for entry in allow)


def _is_public(ip: IPv4Address | IPv6Address) -> bool:
    if isinstance(ip, IPv6Address):
        # A gateway delivers these to the IPv4 address that they hold.
        if ip in _NAT64:
            return _is_public(IPv4Address(ip.packed[-4:]))
        if ip.sixtofour or ip not in _GLOBAL_UNICAST:
            return False
    return ip.is_global and not ip.is_multicast and not any(ip in network for network in _NOT_PUBLIC)


def _covers(allowed: Allowed, host: str, ip: IPv4Address | IPv6Address, port: int) -> bool:
    if allowed.port not in (None, port):
        return False
    if not isinstance(allowed.place, str):
        return ip in allowed.place
    host = host.lower().rstrip(".")
    return host.endswith(allowed.place[1:]) if allowed.place.startswith("*.") else host == allowed.place
