"""Hive's tables, partitions and types as values. Nothing here talks to a server."""
