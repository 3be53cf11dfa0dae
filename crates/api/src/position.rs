//! What a reader's first position means once retention has passed it.

use crate::Error;
use crate::v1::position::At;
use crate::v1::{Cursor, Position};

impl Position {
    /// Whether a reader from here has to fail if its first record is deleted. Others ask for no
    /// record in particular, and begin at the next that is left.
    pub fn is_exact(&self) -> bool {
        matches!(self.at, Some(At::Offset(_) | At::FromEnd(0)))
    }
}

impl Error {
    /// If it says that one of `cursors` is at deleted records, moves that past them and answers true.
    pub fn pass_deleted(&self, cursors: &mut [Cursor]) -> bool {
        let moved = self.nearest().and_then(|start| {
            let is_before =
                |at: &&mut Cursor| at.partition == start.partition && at.offset < start.offset;
            cursors.iter_mut().find(is_before).map(|at| *at = start)
        });
        moved.is_some()
    }
}
