//! Stratalog's replicated logs: openraft groups over segments, on one shared transport.
