"""The connections that all backends share: policy, time limit, TLS, proxies and redirects."""

from channels.transport.client import Http
from channels.transport.login import basic_auth, login_of
from channels.transport.policy import Deadline, check_allowed, connect, interruptible, shut_down
from channels.transport.response import Response

__all__ = [
    "Deadline",
    "Http",
    "Response",
    "basic_auth",
    "check_allowed",
    "connect",
    "interruptible",
    "login_of",
    "shut_down",
]
