//! The data directory of a node that is not running: its store, and what each log in it is for.

use std::ops::ControlFlow;
use std::path::Path;

use prost::Message;
use stratalog_api::Batch;
use stratalog_compress::stored::{self, Block, Flaw};
use stratalog_engine::catalog::{CATALOG_LOG, Catalog};
use stratalog_engine::stored::CatalogChange;
use stratalog_log::offline::{Inspection, Piece};
use stratalog_log::{Error, Frame, FrameKind, LogId, LogIndex};
use stratalog_raft::{Member, machine_state};

use crate::start::{IDENTITY_LOG, STORE_DIR};

pub struct Stopped {
    pub store: Inspection,
    /// As much of the catalog as can be read. It may include changes that were never committed.
    catalog: Catalog,
}

impl Stopped {
    /// It blocks, and keeps the node from starting until it is dropped.
    pub fn open(data_dir: &Path) -> Result<Stopped, Error> {
        let store = Inspection::open(&data_dir.join(STORE_DIR))?;
        let store = store.checking(|frame| {
            let decoded = Stopped::batches_of(frame);
            decoded.map(drop).map_err(|flaw| flaw.to_string())
        });
        let mut logs = store.logs().into_iter().map(|summary| summary.log);
        let catalog = match logs.rfind(|log| Member::stored_under(*log).0 == CATALOG_LOG) {
            Some(log) => read_catalog(&store, log)?,
            None => Catalog::founded(&[]),
        };
        Ok(Stopped { store, catalog })
    }

    /// The records of a frame. One that fails here is a gap to every reader of the store.
    pub fn batches_of(frame: &Frame) -> Result<Vec<Batch>, Flaw> {
        let blocks = stored::blocks(frame.encoding, frame.body.bytes().clone(), frame.count)?;
        blocks.into_iter().map(Block::decode).collect()
    }

    /// The topic and the partition that `log` is a replica of.
    pub fn partition_of(&self, log: LogId) -> Option<(&str, u32)> {
        let (topic, partition) = self.catalog.partition_of(Member::stored_under(log).0)?;
        Some((&topic.name, partition))
    }

    /// `TOPIC/PARTITION`, `catalog`, `identity`, or the number of a log that the catalog lacks.
    pub fn name_of(&self, log: LogId) -> String {
        match self.partition_of(log) {
            _ if log == IDENTITY_LOG => "identity".into(),
            Some((topic, partition)) => format!("{topic}/{partition}"),
            None if Member::stored_under(log).0 == CATALOG_LOG => "catalog".into(),
            None => log.to_string(),
        }
    }

    pub fn has_peers(&self) -> bool {
        self.catalog.nodes().len() > 1
    }

    /// Whether another node holds this log too.
    pub fn is_replicated(&self, log: LogId) -> bool {
        match self.catalog.placement(Member::stored_under(log).0) {
            Some(placement) => placement.nodes().count() > 1,
            None => self.has_peers(),
        }
    }
}

fn read_catalog(store: &Inspection, log: LogId) -> Result<Catalog, Error> {
    let saved = store.saved_state(log).ok().flatten();
    let restored = saved.and_then(|(at, state)| {
        let catalog = Catalog::restore(machine_state(state).ok()?).ok()?;
        Some((LogIndex(at.index.0 + 1), catalog))
    });
    let (from, mut catalog) = restored.unwrap_or((LogIndex(0), Catalog::founded(&[])));
    _ = store.read(log, from, |piece| {
        let Piece::Frame(frame) = piece else {
            return ControlFlow::Break(());
        };
        if frame.kind == FrameKind::Command
            && let Ok(change) = CatalogChange::decode(frame.meta)
        {
            catalog.apply(change);
        }
        ControlFlow::Continue(())
    })?;
    Ok(catalog)
}
