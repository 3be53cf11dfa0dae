//! Tests of the real binary, from outside. They are modules of one program, which saves a link for each.

mod bad_input;
mod bounds;
mod cli_bench;
mod cli_cluster;
mod cli_groups;
mod cli_records;
mod cli_topics;
mod compression;
mod crashes;
mod faults;
mod groups;
mod http_listener;
mod key_order;
mod languages;
mod manual;
mod monitoring;
mod outbox;
mod routing;
mod rust_client;
mod salvage;
mod security;
mod serve;
mod stubs;
mod usage;
