//! The Rust client, as tests want it.

use stratalog_client::{Client, ClientOptions};

use crate::PATIENCE;

/// A client whose calls outwait a loaded machine.
pub async fn connect(addresses: &[String]) -> Client {
    let options = ClientOptions {
        timeout: PATIENCE,
        ..ClientOptions::default()
    };
    let connected = Client::connect_with(addresses, options).await;
    connected.expect("a node answers")
}
