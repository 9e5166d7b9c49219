"""Where records come from: Kafka, files and request bodies."""
