//! The settings in the file of controls, in order. The tests include this module too.

pub enum Control {
    /// The IPv4 address that connections come from, so that a proxy can tell the nodes apart.
    Source,
    ClockStepSeconds,
    WritesFail,
    SyncsFail,
    SyncDelayMs,
}
