//! Whose data a store holds.
//!
//! The identity is the last frame of a log of its own in the store, so the two are never apart:
//! a node cannot keep its name and lose its votes.

use prost::Message;
use stratalog_log::{Body, EntryId, Frame, FrameKind, LogId, LogIndex, Offset, Store};

use super::StartError;
use crate::wire::Identity;

pub(crate) const LOG: LogId = LogId(u64::MAX);
const VERSION: u32 = 1;

/// The identity in `store`; for an empty store, a new one. It blocks.
pub(super) fn load(store: &Store, node: u32) -> Result<Identity, StartError> {
    let log = store.log(LOG);
    let Some(last) = log.last() else {
        if !store.logs().is_empty() {
            return Err(StartError::Refused(
                "the data directory holds logs but no node's identity; nothing in it was changed"
                    .into(),
            ));
        }
        return Ok(Identity {
            version: VERSION,
            node,
            incarnation: fastrand::u32(1..u32::MAX),
            ..Identity::default()
        });
    };
    let frames = log.headers(last.index..LogIndex(last.index.0 + 1))?;
    let meta = frames.first().map(|frame| frame.meta.clone());
    let identity = Identity::decode(meta.unwrap_or_default()).unwrap_or_default();
    stratalog_engine::check_version("node's identity", identity.version, VERSION)
        .map_err(StartError::Refused)?;
    if identity.node != node {
        let owner = identity.node;
        return Err(StartError::Refused(format!(
            "the data directory belongs to node {owner}, not node {node}; pass --node-id {owner}, or use another directory"
        )));
    }
    Ok(identity)
}

pub(super) async fn save(store: &Store, identity: &Identity) -> Result<(), StartError> {
    let log = store.log(LOG);
    let index = LogIndex(log.last().map_or(0, |last| last.index.0 + 1));
    let frame = Frame {
        id: EntryId { term: 0, index },
        kind: FrameKind::Command,
        encoding: 0,
        base_offset: Offset(0),
        count: 0,
        append_time: 0,
        meta: identity.encode_to_vec().into(),
        body: Body::default(),
    };
    stratalog_raft::durably(|done| log.append(vec![frame], done)).await?;
    log.set_committed(index);
    Ok(())
}
