//! Stratalog's public types, batch format, partitioner, limits and errors.
