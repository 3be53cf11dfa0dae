//! A Stratalog node: runs the rules on replicated logs.
