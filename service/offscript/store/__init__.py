"""The database: the only thing that the stages, and the copies, share."""
