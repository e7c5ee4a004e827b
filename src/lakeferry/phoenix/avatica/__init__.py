"""Our client of Avatica, the protocol of the Phoenix Query Server."""
