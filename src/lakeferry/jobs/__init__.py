"""The job file, and running its steps in order."""
