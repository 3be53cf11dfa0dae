//! Stratalog's storage: one journal, and segments for each log.
