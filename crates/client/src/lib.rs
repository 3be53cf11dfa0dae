//! The Rust client for Stratalog.
//!
//! ```no_run
//! use stratalog_client::{Client, NewRecord, ReadOptions};
//!
//! # async fn example() -> Result<(), stratalog_client::Error> {
//! let client = Client::connect(["127.0.0.1:7420"]).await?;
//!
//! let producer = client.producer("orders").await?;
//! let receipt = producer.send(NewRecord::new("paid").key("order-17")).await?;
//! println!("{:?}", receipt.await?);
//!
//! let mut reader = client.reader("orders", ReadOptions::default()).await?;
//! while let Some(fetched) = reader.recv().await? {
//!     for (offset, record) in fetched.records() {
//!         println!("{offset}: {:?}", record.value());
//!     }
//! }
//! # Ok(())
//! # }
//! ```
//!
//! Every call rides out a failover by trying again until the client's timeout. The client needs a
//! tokio runtime, and can do nothing that a generated gRPC stub cannot.

#![warn(missing_docs)]

mod admin;
mod client;
mod consumer;
mod exchanges;
mod group_admin;
mod link;
mod nodes;
mod numbering;
mod produce_stream;
mod producer;
mod reader;
mod request;
mod timers;
mod token;
mod transactions;
mod whole;

pub use client::{Client, ClientOptions};
pub use consumer::{Acker, Consumer, Delivery, Lease, Message, Verdict};
pub use link::Channel;
pub use producer::{BatchReceipt, Producer, ProducerOptions, Receipt, Stored, Target};
pub use reader::{Fetched, ReadOptions, Reader};
pub use stratalog_api::{Batch, BatchBuilder, Error, NewRecord, RecordView, v1};
pub use stratalog_compress::wire::Codec as WireCompression;
pub use stratalog_tls::Trust;
pub use timers::Scheduled;
pub use token::Token;
pub use transactions::Checks;

/// Compiles the examples of the manual, which is this crate's README.
#[cfg(doctest)]
#[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
struct Manual;
