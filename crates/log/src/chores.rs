//! Slow work that no append waits for: removing files, and writing large states.

use std::sync::Arc;

use crate::disk::LogFile;
use crate::shared::{RETRY_AFTER, Shared};
use crate::slot::Slot;
use crate::state::{self, SavedState};
use crate::{Done, Error};

pub(crate) enum Chore {
    Remove(Vec<LogFile>, Vec<Done>),
    SaveState(Arc<Slot>),
}

pub(crate) fn run(shared: &Shared) {
    while let Some(chore) = shared.chores.pop(None) {
        perform(shared, chore);
    }
}

pub(crate) fn perform(shared: &Shared, chore: Chore) {
    match chore {
        Chore::Remove(files, dones) => {
            files.into_iter().for_each(|file| remove(shared, file));
            dones.into_iter().for_each(|done| done(Ok(())));
        }
        Chore::SaveState(slot) => save_state(shared, &slot),
    }
}

/// A file that cannot be removed now is removed when the store next opens.
pub(crate) fn remove(shared: &Shared, file: LogFile) {
    if let Err(error) = shared.disk.remove(&file.name()) {
        tracing::warn!("{error}");
    }
    shared.maps.forget(file.number());
}

fn save_state(shared: &Shared, slot: &Arc<Slot>) {
    let saving =
        |live: &crate::slot::Live| live.saving.as_ref().map(|it| (it.number, it.bytes.clone()));
    let Some((number, bytes)) = saving(&slot.live.lock()) else {
        return;
    };
    let place = shared.with_reserve(|| state::write(&shared.disk, slot.log, number, &bytes));
    if matches!(place, Err(Error::Full(_) | Error::Io(_))) {
        // Behind the removals that may make room.
        std::thread::sleep(RETRY_AFTER);
        if shared.chores.push(Chore::SaveState(slot.clone())).is_ok() {
            return;
        }
    }
    let mut live = slot.live.lock();
    let Some(saving) = live.saving.take_if(|saving| saving.number == number) else {
        drop(live);
        return remove(shared, LogFile::State(slot.log, number));
    };
    match place {
        Ok(place) => {
            live.set_state(SavedState {
                at: saving.at,
                place,
            });
            live.pending.dones.extend(saving.dones);
            slot.schedule(&mut live, shared);
        }
        Err(error) => {
            drop(live);
            saving
                .dones
                .into_iter()
                .for_each(|done| done(Err(error.clone())));
        }
    }
}
