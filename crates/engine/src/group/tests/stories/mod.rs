//! The rules, one short story each.

mod admin;
mod failures;
mod leases;
mod ordered;
mod outputs;
mod scans;

use std::iter::repeat_n;

use stratalog_api::v1::GroupMode::{Broadcast, Keyed, Ordered, Shared};
use stratalog_api::v1::Overflow;

use super::*;

const LEASE: u64 = 30_000;
const SMALL: Bounds = Bounds {
    window: 64,
    least_lane_window: 64,
    weight: 1 << 20,
};
