"""From events in any order to conversations."""
