//! Deletes a subtree that is too large for one write.

use indicatif::ProgressBar;

use super::{Failure, Result, output};
use crate::{
    client::{Client, Transaction},
    lock::unless_missing,
    model::{Error, OpResult, Path},
};

/// How many subtrees one write tries to delete.
const BATCH: usize = 1000;

/// Deletes `top` from the bottom up, and gives the number of nodes. Others may be deleting them too.
pub(super) async fn prune(client: &Client, top: Path) -> Result<u64> {
    let progress = output::progress("{spinner} Deleted {human_pos} nodes");
    let outcome = delete_in_batches(client, top, &progress).await;
    let nodes = progress.position();
    outcome
        .map(|()| nodes)
        .map_err(|error| Failure::from(error).and(format!("{nodes} nodes had been deleted by then")))
}

async fn delete_in_batches(client: &Client, top: Path, progress: &ProgressBar) -> Result<(), Error> {
    let mut batches = vec![vec![top]];
    while let Some(mut paths) = batches.pop() {
        let transaction = paths.iter().fold(Transaction::new(), |steps, path| steps.delete_all(path, None));
        let error = match client.commit(transaction).await {
            Ok(results) => {
                let nodes = |result| if let OpResult::Deleted { nodes } = result { nodes } else { 0 };
                progress.inc(results.into_iter().map(nodes).sum());
                continue;
            }
            Err(Error::Step { cause, .. }) => *cause,
            Err(error) => error,
        };
        match (error, &paths[..]) {
            (Error::NoNode(_), [_]) => {}
            (Error::OverLimit { .. }, [parent]) => {
                let names = unless_missing(client.list(parent).await)?.unwrap_or_default();
                let children = names.iter().map(|name| parent.join(name)).collect::<Result<Vec<_>, _>>()?;
                batches.push(paths);
                batches.extend(children.chunks(BATCH).map(<[Path]>::to_vec));
            }
            (Error::NoNode(_) | Error::OverLimit { .. }, _) => {
                batches.extend([paths.split_off(paths.len() / 2), paths]);
            }
            (error, _) => return Err(error),
        }
    }
    Ok(())
}
