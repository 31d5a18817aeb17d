"""Answers requests: runs the stages in order, and deals with outages, overload and long polls."""
