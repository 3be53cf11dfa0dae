//! The thread that slowly reads everything back, so that damage is found while a peer still has
//! the data, and not when a reader needs it.

use std::time::Duration;

use crate::checkpoint::Checkpoint;
use crate::keeper::Call;
use crate::scan::{Found, Scan};
use crate::shared::Shared;
use crate::slot::Slot;
use crate::{Error, LogIndex};

/// Start-up has the disk to itself for this long.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
/// Opening a file counts as reading this much.
const FILE_COST: u64 = 256 << 10;
const BURST: u64 = 1 << 20;

pub(crate) fn run(shared: &Shared) {
    if shared.options.scrub_bytes_per_second == 0 {
        return;
    }
    let mut scrub = Scrub { shared, unpaid: 0 };
    let mut pause = FIRST_PAUSE.min(shared.options.scrub_pause);
    while scrub.sleep(pause).and_then(|()| scrub.pass()).is_ok() {
        pause = shared.options.scrub_pause;
    }
}

struct Scrub<'a> {
    shared: &'a Shared,
    /// Bytes that were read and not slept for yet.
    unpaid: u64,
}

impl Scrub<'_> {
    fn sleep(&self, time: Duration) -> Result<(), Error> {
        self.shared.scrub_alarm.pop(Some(time));
        self.shared.check_open()
    }

    fn pay(&mut self, bytes: u64) -> Result<(), Error> {
        self.unpaid += bytes;
        if self.unpaid < BURST {
            return Ok(());
        }
        let rate = self.shared.options.scrub_bytes_per_second as f64;
        let seconds = std::mem::take(&mut self.unpaid) as f64 / rate;
        self.sleep(Duration::from_secs_f64(seconds))
    }

    fn pass(&mut self) -> Result<(), Error> {
        if matches!(
            Checkpoint::read(&self.shared.disk),
            Ok(None) | Err(Error::StoreDamaged(_))
        ) {
            tracing::error!("the checkpoint file is damaged, and is written again");
            _ = self.shared.keeper.push(Call::Checkpoint);
        }
        for slot in self.shared.all_slots() {
            if let Err(error) = self.log(&slot) {
                self.shared.check_open()?;
                self.shared.react(&error);
            }
        }
        Ok(())
    }

    fn log(&mut self, slot: &Slot) -> Result<(), Error> {
        let live = slot.live.lock();
        let until = live.contents.written_end().index;
        let has_state_file = live
            .contents
            .state
            .as_ref()
            .is_some_and(|it| it.file(slot.log).is_some());
        drop(live);
        if has_state_file && let Some((_, state)) = crate::state::read(self.shared, slot)? {
            self.pay(FILE_COST + state.len() as u64)?;
        }
        let mut next = LogIndex(0);
        while next < until {
            let live = slot.live.lock();
            next = next.max(live.contents.lowest());
            let segments = &live.contents.segments;
            let segment =
                segments.get(segments.partition_point(|segment| segment.end.index <= next));
            let Some(segment) = segment.filter(|_| live.damage.is_none()).cloned() else {
                return Ok(());
            };
            drop(live);
            self.pay(FILE_COST)?;
            let mut scan = Scan::new(&self.shared.disk, slot.log, &segment, next)?;
            while let Some(found) = scan.next()? {
                match found {
                    Found::Frame(_, bytes) => self.pay(bytes.len() as u64)?,
                    Found::Gap(gap) => {
                        let damage = Error::Damaged {
                            log: slot.log,
                            detail: gap.detail,
                        };
                        self.shared.report_damage(slot, &damage, |live| {
                            let current = live.contents.segment_mut(segment.number);
                            current.is_some_and(|current| gap.frames.start < current.end.index)
                        });
                        break;
                    }
                }
            }
            next = segment.end.index;
        }
        Ok(())
    }
}
