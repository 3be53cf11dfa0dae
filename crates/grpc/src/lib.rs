//! Stratalog's gRPC front end.
