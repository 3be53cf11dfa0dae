//! Gets Stratalog batches to their partitions' leaders, in order and once.
