"""The three stages: ingest, score and judge."""
