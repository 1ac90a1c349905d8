//! The commands that read nodes.

use serde_json::{Value, json};

use super::{
    Failure, Remote, Result, exit,
    output::{escape, stat_json, stat_lines, with_data},
};
use crate::{
    client::{Client, Node},
    model::{Error, Path},
};

#[derive(clap::Args)]
pub(super) struct Get {
    /// Several are read at one zxid, and printed one to a line
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<Path>,
    /// Print the metadata too
    #[arg(short, long)]
    stat: bool,
}

#[derive(clap::Args)]
pub(super) struct Ls {
    #[arg(default_value = "/")]
    path: Path,
    /// Print the whole path of every descendant
    #[arg(short, short_alias = 'R', long)]
    recursive: bool,
}

impl Get {
    pub async fn run(self, remote: &mut Remote) -> Result {
        let (nodes, mut out) = (remote.client().await?.get_many(&self.paths).await?, remote.out());
        let mut outcome = Ok(());
        for (path, node) in self.paths.iter().zip(nodes) {
            let node = match node {
                Ok(node) => node,
                Err(error) => {
                    outcome = Err(Failure::silent(Failure::from(error).report()));
                    continue;
                }
            };
            let mut lines = Vec::new();
            if self.paths.len() > 1 {
                lines.push(format!("{path} {}", escape(&node.data, &[])));
            } else if !remote.flags.json {
                out.data(&node.data, !self.stat && !remote.in_shell)?;
            }
            lines.extend(self.stat.then(|| stat_lines(&node.stat)).into_iter().flatten());
            out.show(|| node_json(path, &node), lines)?;
        }
        outcome
    }
}

fn node_json(path: &Path, node: &Node) -> Value {
    with_data(json!({ "path": path, "stat": stat_json(&node.stat), "zxid": node.zxid.0 }), &node.data)
}

impl Ls {
    pub async fn run(self, remote: &mut Remote) -> Result {
        let mut names = list(&remote.client().await?, &self.path, self.recursive).await?;
        if self.recursive {
            names = whole_paths(&self.path, &names);
        }
        remote.out().show(|| json!(names), &names)
    }
}

pub(super) async fn tree(remote: &mut Remote, path: Path) -> Result {
    let names = list(&remote.client().await?, &path, true).await?;
    let lines = [path.to_string()].into_iter().chain(branches(&names));
    remote.out().show(|| json!(whole_paths(&path, &names)), lines)
}

pub(super) async fn stat(remote: &mut Remote, path: Path) -> Result {
    let stat = remote.client().await?.stat(&path).await?.ok_or(Error::NoNode(path))?;
    remote.out().show(|| stat_json(&stat), stat_lines(&stat))
}

pub(super) async fn exists(remote: &mut Remote, path: Path) -> Result {
    let exists = remote.client().await?.stat(&path).await?.is_some();
    remote.out().show(|| json!({ "exists": exists }), remote.in_shell.then(|| exists.to_string()))?;
    if exists { Ok(()) } else { Err(Failure::silent(exit::NO_NODE)) }
}

async fn list(client: &Client, path: &Path, recursive: bool) -> Result<Vec<String>> {
    let (mut names, mut token) = (Vec::new(), None);
    loop {
        let page = client.list_page(path, recursive, token).await?;
        names.extend(page.names);
        token = page.next;
        if token.is_none() {
            return Ok(names);
        }
    }
}

fn whole_paths(top: &Path, names: &[String]) -> Vec<String> {
    names.iter().map(|name| format!("{}/{name}", top.as_str().trim_end_matches('/'))).collect()
}

/// Draws relative paths, each of which follows its parent. A line depends on which siblings are
/// still to come, so the drawing goes from the bottom up.
fn branches(names: &[String]) -> impl Iterator<Item = String> {
    let mut more_below = Vec::new();
    let draw = |path: &String| {
        let depth = path.matches('/').count();
        more_below.resize(depth + 1, false);
        let trunks = more_below[..depth].iter().map(|&more| if more { "│   " } else { "    " });
        let twig = if more_below[depth] { "├── " } else { "└── " };
        let line = trunks.chain([twig]).chain(path.rsplit('/').next()).collect();
        more_below[depth] = true;
        line
    };
    names.iter().rev().map(draw).collect::<Vec<String>>().into_iter().rev()
}
