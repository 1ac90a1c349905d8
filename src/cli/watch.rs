//! `zabra watch`.

use serde_json::json;

use super::{
    Failure, Remote, Result,
    output::{self, Out, escape, stat_json, with_data},
};
use crate::{
    client::WatchOptions,
    model::{Data, Error, EventKind, Path, Scope, Stat, Zxid},
};

#[derive(clap::Args)]
pub(super) struct Watch {
    /// There need be no node there yet
    path: Path,
    /// Watch all below it too
    #[arg(short, short_alias = 'R', long)]
    recursive: bool,
    /// Watch its children too
    #[arg(short, long, conflicts_with = "recursive")]
    children: bool,
    /// Start with the changes after this zxid, such as the last one that was printed
    #[arg(long, value_name = "ZXID")]
    from: Option<Zxid>,
    /// First print the nodes as they are, with no gap before the changes
    #[arg(short, long, conflicts_with = "from")]
    initial: bool,
    /// Print each node's new data
    #[arg(short, long)]
    data: bool,
    /// Exit after this many changes
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
}

impl Watch {
    pub async fn run(self, remote: &mut Remote) -> Result {
        let (client, mut out) = (remote.client().await?, remote.out());
        let scope = match (self.recursive, self.children) {
            (true, _) => Scope::Subtree,
            (_, true) => Scope::Children,
            _ => Scope::Node,
        };
        let (entries, mut watch) = if self.initial {
            client.read_and_watch(&self.path, scope).await?
        } else {
            let options = WatchOptions { scope, after: self.from, with_data: self.data };
            (Vec::new(), client.watch(&self.path, options).await?)
        };
        output::hint(format_args!("Watching {} after {}.", self.path, watch.through()));
        for entry in entries {
            self.print(&mut out, watch.through(), "EXISTS", &entry.path, Some((entry.data, entry.stat)))?;
        }
        for _ in 0..self.count.unwrap_or(u64::MAX) {
            let event = watch.next().await.map_err(|error| match error {
                Error::HistoryGone { .. } | Error::ZxidNotReached { .. } => error.into(),
                _ => Failure::from(error).and(format_args!("--from {} resumes", watch.through())),
            })?;
            let kind = match event.kind {
                EventKind::Created => "CREATED",
                EventKind::Changed => "CHANGED",
                EventKind::Deleted => "DELETED",
            };
            self.print(&mut out, event.zxid, kind, &event.path, event.node)?;
        }
        Ok(())
    }

    fn print(
        &self,
        out: &mut Out,
        zxid: Zxid,
        kind: &str,
        path: &Path,
        node: Option<(Data, Stat)>,
    ) -> Result {
        let node = node.filter(|_| self.data).map(|(data, stat)| (data.unwrap_or_default(), stat));
        let json = || match &node {
            None => json!({ "zxid": zxid.0, "kind": kind, "path": path }),
            Some((data, stat)) => with_data(
                json!({ "zxid": zxid.0, "kind": kind, "path": path, "stat": stat_json(stat) }),
                data,
            ),
        };
        let line = match &node {
            Some((data, _)) if !data.is_empty() => format!("{zxid} {kind} {path} {}", escape(data, &[])),
            _ => format!("{zxid} {kind} {path}"),
        };
        out.show(json, [line])
    }
}
