"""Infrastructure with no knowledge of speech: errors, files, records, caching, logging and process groups."""
