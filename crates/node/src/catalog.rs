//! The catalog on its replicated log. Every node has a replica, and reads its own.

use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::Mutex;
use prost::Message;
use stratalog_api::Error;
use stratalog_engine::catalog::{Catalog, IsUp};
use stratalog_engine::stored::catalog_request::Kind;
use stratalog_engine::stored::{self, CatalogChange, CatalogRequest, Topic};
use stratalog_raft::{Command, Leadership, LogNumber, Machine, Offset};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::calls::Call;
use crate::wire::{ChangeCatalog, Nothing, Revision};
use crate::{Core, Node, deadline, deposed, governor};

pub(crate) const LOG: LogNumber = stratalog_engine::catalog::CATALOG_LOG;

/// How long a change waits for a slow node to learn of it.
const SPREAD_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a listing waits for the leader before it makes do with this node's copy.
const FRESHNESS_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct CatalogMachine {
    node: Weak<Core>,
    applied: watch::Sender<Arc<Catalog>>,
    /// On the leader: the catalog with everything proposed.
    lead: Mutex<Option<(Leadership, Catalog)>>,
}

impl CatalogMachine {
    pub fn new(node: Weak<Core>, founders: &[stored::Node]) -> Arc<CatalogMachine> {
        Arc::new(CatalogMachine {
            node,
            applied: watch::Sender::new(Arc::new(Catalog::founded(founders))),
            lead: Mutex::default(),
        })
    }
}

impl Machine for CatalogMachine {
    fn apply(&self, commands: &[Command]) {
        let mut catalog = Catalog::clone(&self.applied.borrow());
        for command in commands {
            let change = CatalogChange::decode(command.meta.clone());
            catalog.apply(change.expect("a catalog entry that passed its checksum decodes"));
        }
        self.applied.send_replace(Arc::new(catalog));
    }

    fn save(&self) -> Bytes {
        self.applied.borrow().save()
    }

    fn restore(&self, saved: Bytes) -> Result<(), String> {
        self.applied
            .send_replace(Arc::new(Catalog::restore(saved)?));
        Ok(())
    }

    fn keep_from(&self) -> Offset {
        Offset(u64::MAX)
    }

    fn lead(self: Arc<Self>, leadership: Leadership) {
        let catalog = Catalog::clone(&self.applied.borrow());
        *self.lead.lock() = Some((leadership.clone(), catalog));
        if let Some(node) = self.node.upgrade().map(Node) {
            tokio::spawn(async move { leadership.while_leading(governor::govern(node)).await });
        }
    }
}

impl Node {
    /// This node's catalog. It may be a moment behind the leader's.
    pub(crate) fn catalog(&self) -> Arc<Catalog> {
        self.catalog.applied.borrow().clone()
    }

    pub(crate) fn catalog_changes(&self) -> watch::Receiver<Arc<Catalog>> {
        self.catalog.applied.subscribe()
    }

    /// The catalog with every change that was made before this call.
    pub(crate) async fn fresh_catalog(&self) -> Result<Arc<Catalog>, Error> {
        self.ask_catalog(None, deadline()).await
    }

    /// The catalog to list from: the latest if its leader answers, and else this node's, unless
    /// this node has just started and may have only the beginning of it.
    pub(crate) async fn listed_catalog(&self) -> Result<Arc<Catalog>, Error> {
        if !self.is_ready() {
            return self.fresh_catalog().await;
        }
        let _ = timeout(FRESHNESS_TIMEOUT, self.fresh_catalog()).await;
        Ok(self.catalog())
    }

    /// The topic called `name`. It asks the catalog's leader before it says that there is none.
    pub(crate) async fn topic(&self, name: &str) -> Result<Arc<Topic>, Error> {
        self.topic_with(name, None).await
    }

    /// [`Node::topic`], which also asks the leader if `partition` may have been added lately.
    pub(crate) async fn topic_with(
        &self,
        name: &str,
        partition: Option<u32>,
    ) -> Result<Arc<Topic>, Error> {
        // Until the node is ready, its catalog may be from before the topic was created again.
        if self.is_ready()
            && let Some(topic) = self.catalog.applied.borrow().topic(name)
            && partition < Some(topic.layout)
        {
            return Ok(topic.clone());
        }
        Ok(Box::pin(self.fresh_catalog())
            .await?
            .require_topic(name)?
            .clone())
    }

    /// Has the leader decide `request`, and returns the catalog once it shows the result.
    pub(crate) async fn ask_catalog(
        &self,
        kind: Option<Kind>,
        deadline: Instant,
    ) -> Result<Arc<Catalog>, Error> {
        let request = kind.map(|kind| CatalogRequest { kind: Some(kind) });
        let changed = self.ask_leader(LOG, deadline, ChangeCatalog { request });
        let revision = changed.await?;
        stratalog_route::retry(deadline, || revision.serve(self.clone())).await?;
        Ok(self.catalog())
    }

    /// Like [`Node::ask_catalog`], and every node that is up acts on the result when it returns.
    pub(crate) async fn change_catalog(&self, kind: Kind) -> Result<Arc<Catalog>, Error> {
        let catalog = self.ask_catalog(Some(kind), deadline()).await?;
        self.spread(&catalog).await;
        Ok(catalog)
    }

    /// Waits for the nodes that are up to have `catalog`, and returns all that did not say so.
    pub(crate) async fn spread(&self, catalog: &Catalog) -> Vec<u32> {
        let revision = catalog.revision();
        let unless_arrived = |&node: &u32| async move {
            let arrival = timeout(SPREAD_TIMEOUT, self.call(node, Revision { revision }));
            (!matches!(arrival.await, Ok(Ok(_)))).then_some(node)
        };
        let late = join_all(catalog.nodes().keys().map(unless_arrived)).await;
        late.into_iter().flatten().collect()
    }

    /// On the catalog's leader: commits what `decide` makes of the latest catalog.
    pub(crate) async fn amend_catalog(
        &self,
        decide: impl FnOnce(&Catalog, IsUp) -> Result<CatalogChange, Error>,
    ) -> Result<Revision, Error> {
        let (leadership, outcome, proposal) = {
            let mut lead = self.catalog.lead.lock();
            let lead = lead
                .as_mut()
                .filter(|(leadership, _)| !leadership.has_ended());
            let (leadership, catalog) = lead.ok_or_else(|| self.not_leader(LOG))?;
            let mut proposal = None;
            let outcome = decide(catalog, &|node| self.mesh().is_up(node)).map(|change| {
                if !change.is_empty() {
                    proposal = Some(leadership.propose(Command::of(&change)));
                    catalog.apply(change);
                }
                catalog.revision()
            });
            (leadership.clone(), outcome, proposal)
        };
        match proposal {
            Some(proposal) => proposal.await.map_err(deposed)?,
            None => self.confirm_view(&leadership).await?,
        }
        outcome.map(|revision| Revision { revision })
    }
}

impl Call for ChangeCatalog {
    type Reply = Revision;

    async fn serve(self, node: Node) -> Result<Revision, Error> {
        node.amend_catalog(|catalog, is_up| match self.request {
            Some(request) => catalog.decide(request, is_up),
            None => Ok(CatalogChange::default()),
        })
        .await
    }
}

impl Call for Revision {
    type Reply = Nothing;

    async fn serve(self, node: Node) -> Result<Nothing, Error> {
        let mut catalog = node.catalog_changes();
        let _ = catalog
            .wait_for(|now| now.revision() >= self.revision)
            .await;
        Ok(Nothing {})
    }
}
