//! Looking after the data directory: answering `Probe`, and removing what killed calls left.

use std::thread;
use std::time::{Duration, Instant};

use csinode::grpc::{blocking, client_deadline};
use csinode::{Node, Result};
use tokio::sync::Mutex;
use tracing::warn;

use crate::store::Store;

pub async fn probe(store: Store) -> Result<bool> {
    /// Keeps a data directory on a hung server from taking a thread for each probe.
    static ASKING: Mutex<()> = Mutex::const_new(());
    let asking = ASKING.lock().await;
    let deadline = client_deadline().unwrap_or_else(|| Instant::now() + Duration::from_secs(10));
    blocking(deadline, move || {
        let _asking = asking;
        store.require_present().map(|()| true)
    })
    .await
}

/// Removes unfinished entries in the background. No list shows them, so a copy that is killed and
/// never retried would otherwise keep its space for ever.
pub fn remove_unfinished(node: Node<Store>) -> Result<()> {
    let ids = node.driver().unfinished()?;
    if ids.is_empty() {
        return Ok(());
    }
    let remove = move || {
        for id in ids {
            // An earlier process that is still at work has the lock, for ten minutes at most.
            let deadline = Instant::now() + Duration::from_secs(3600);
            let (store, owned) = (node.driver().clone(), id.clone());
            if let Err(error) =
                node.while_locked(&id, deadline, move || store.remove_unfinished(&owned))
            {
                warn!("an unfinished {id} remains: {error}");
            }
        }
    };
    if let Err(error) = thread::Builder::new().spawn(remove) {
        warn!("unfinished volumes or snapshots remain: cannot start a thread: {error}");
    }
    Ok(())
}
