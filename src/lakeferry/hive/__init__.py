"""Hive: its model, its servers' clients, and replication."""
