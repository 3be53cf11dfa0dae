//! Tests of the real binary, from outside. They are modules of one program, which saves a link for each.

mod usage;
