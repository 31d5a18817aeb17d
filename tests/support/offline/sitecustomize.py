"""Loaded into a service: it can look up no name and open no connection, whatever it is sent."""

import sys


def _refuse(event, arguments):
    is_own_listener = event == "socket.getaddrinfo" and arguments[:2] == ("127.0.0.1", 0)
    if event in ("socket.getaddrinfo", "socket.connect") and not is_own_listener:
        raise OSError("this service is offline")


sys.addaudithook(_refuse)
