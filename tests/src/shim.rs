//! The controls of the library in `tests/shim`, which gives one node a wrong clock or a failing disk.

#[path = "../shim/src/control.rs"]
mod control;

use std::net::Ipv4Addr;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use tempfile::NamedTempFile;

use self::control::Control;
use crate::binary::shim_library;
use crate::node::Node;

/// Each setting takes effect at once, and lasts through restarts.
pub struct Shim(NamedTempFile);

impl Shim {
    /// Puts the library under `node` from its next start. Its connections then come from `source`.
    pub(crate) fn under(node: &mut Node, source: Ipv4Addr) -> Self {
        let shim = Self(NamedTempFile::new().expect("a temporary file"));
        shim.set(Control::Source, source.to_bits().into());
        shim.heal();
        let variables = [
            ("LD_PRELOAD", shim_library()),
            ("SHIM_CONTROLS", shim.0.path()),
        ];
        let variables = variables.map(|(name, path)| (name.into(), path.display().to_string()));
        node.env.extend(variables);
        shim
    }

    /// Sets the wall clock this far from the true time. Monotonic time is untouched.
    pub fn step_clock(&self, seconds: i64) {
        self.set(Control::ClockStepSeconds, seconds);
    }

    /// Each write to a file stores its first half and fails.
    pub fn fail_writes(&self) {
        self.set(Control::WritesFail, 1);
    }

    pub fn fail_syncs(&self) {
        self.set(Control::SyncsFail, 1);
    }

    pub fn delay_syncs(&self, delay: Duration) {
        self.set(Control::SyncDelayMs, delay.as_millis() as i64);
    }

    /// Undoes every setting.
    pub fn heal(&self) {
        self.step_clock(0);
        self.set(Control::WritesFail, 0);
        self.set(Control::SyncsFail, 0);
        self.delay_syncs(Duration::ZERO);
    }

    fn set(&self, control: Control, value: i64) {
        let (file, at) = (self.0.as_file(), control as u64 * 8);
        let written = file.write_all_at(&value.to_ne_bytes(), at);
        written.expect("the controls are writable");
    }
}
