"""Reads, writes and compares data formats. Nothing here touches a network, a cache or a tool."""
