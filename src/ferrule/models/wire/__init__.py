"""One codec for each HTTP API. Codecs do no I/O."""
