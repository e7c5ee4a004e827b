"""Talking to metastores, HiveServer2 and Impala."""
