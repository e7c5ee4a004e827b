"""The engine for many machines. Each Spark task is a crew, which calls the driver and is given units of work."""
