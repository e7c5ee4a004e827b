"""S3, through our own signed requests."""
