"""`channel-fetcher migrate check`: says what would differ after a migration from OCM's operator.

It only reads. Wherever it can, it asks the hub's and the agent's own code what they would decide.
"""
