//! `zabra export`, `zabra import`, and `zabra cp`, which is one after the other.
//!
//! An export is JSON lines: a header, then one line for each node, parents first, and last the number
//! of nodes, which lets an import detect a truncated file.

use std::{
    collections::HashSet,
    io::{self, BufWriter, Read, Write},
    path::PathBuf,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use indicatif::ProgressBar;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Failure, Remote, Result,
    access::{grant, grant_text},
    backup::AtomicFile,
    exit,
    import::Placement,
    input,
    output::{self, json_text, with_data},
    remote::Service,
    signals::Signals,
    zookeeper::{Found, ZooKeeperTree},
};
use crate::{
    client::Entry,
    model::{Acl, Error, Grant, Identity, Lifetime, Path, Scope, Stat, Zxid},
    state::SYSTEM_NODE,
};

const FORMAT: u64 = 1;

#[derive(clap::Args)]
pub(super) struct Export {
    path: Path,
    /// It is written, or replaced, only once the export is complete. By default, standard output
    file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(super) struct Import {
    /// Where the subtree's top goes. Its parent must exist, and without --overwrite it must not, unless it is /
    path: Path,
    /// By default, standard input
    #[arg(default_value = "-", hide_default_value = true)]
    file: PathBuf,
    #[command(flatten)]
    placement: Placement,
}

#[derive(clap::Args)]
pub(super) struct Cp {
    source: Path,
    /// The path of the copy itself, and not of its parent
    target: Path,
    /// Copy all below it too
    #[arg(short, short_alias = 'R', long)]
    recursive: bool,
    #[command(flatten)]
    placement: Placement,
}

impl Cp {
    pub async fn run(self, remote: &mut Remote) -> Result {
        let (source, mut export) = (Export { path: self.source, file: None }, Vec::new());
        let count =
            source.write(remote.zabra_or_zookeeper(true).await?, &mut export, ProgressBar::hidden()).await?;
        if count > 1 && !self.recursive {
            return Err(Failure::bad_input(format!("{} has children; -r copies them too", source.path)));
        }
        let import = Import { path: self.target, file: PathBuf::new(), placement: self.placement };
        import.placement.put(remote, &import.read(&export[..])?, "Copied").await
    }
}

impl Export {
    pub async fn run(self, remote: &mut Remote) -> Result {
        let service = remote.zabra_or_zookeeper(false).await?;
        let Some(file) = self.file.as_ref().filter(|file| *file != "-") else {
            return self.write(service, io::stdout(), ProgressBar::hidden()).await.map(drop);
        };
        let (mut signals, mut temporary) = (Signals::catch()?, AtomicFile::new(file)?);
        let progress = output::progress("{spinner} Exported {human_pos} nodes");
        let nodes = signals.interrupt(self.write(service, &mut temporary.file, progress)).await?;
        temporary.commit()?;
        remote.out().show(|| json!({ "nodes": nodes }), [format!("Exported {nodes} nodes.")])
    }

    async fn write(&self, service: Service, out: impl Write, progress: ProgressBar) -> Result<u64> {
        let mut out = BufWriter::new(out);
        let hidden = match service {
            Service::Zabra(client) => {
                let mut scan = client.scan(&self.path, Scope::Subtree).await?;
                self.write_header(&mut out, scan.zxid())?;
                while let Some(entry) = scan.next().await? {
                    self.write_entry(&mut out, entry, &progress)?;
                }
                scan.hidden()
            }
            Service::ZooKeeper(mut tree) => {
                let walked = self.walk(&mut tree, &mut out, &progress).await;
                tree.close(walked).await?
            }
        };
        if hidden > 0 {
            return Err(incomplete(format!("read {hidden} of the nodes below {}", self.path)));
        }
        writeln!(out, "{}", json!({ "nodes": progress.position() }))?;
        out.flush()?;
        Ok(progress.position())
    }

    /// Gives the number of nodes that it may not read.
    async fn walk(
        &self,
        tree: &mut ZooKeeperTree,
        out: &mut impl Write,
        progress: &ProgressBar,
    ) -> Result<u64> {
        let (mut pending, mut hidden) = (vec![self.path.clone()], 0);
        while let Some(paths) = ZooKeeperTree::next_batch(&mut pending) {
            for (found, path) in tree.read(&paths).await?.into_iter().zip(paths) {
                let is_top = path == self.path;
                match found {
                    Found::Absent if is_top => return Err(Error::NoNode(path).into()),
                    Found::Absent => {}
                    Found::Hidden if is_top => return Err(Error::NoAuth(path).into()),
                    Found::Hidden => hidden += u64::from(!self.leaves_out(&path)),
                    Found::Node(entry, children) => {
                        is_top.then(|| self.write_header(out, tree.zxid())).transpose()?;
                        self.write_entry(out, entry, progress)?;
                        pending.extend(children);
                    }
                }
            }
        }
        Ok(hidden)
    }

    fn write_header(&self, out: &mut impl Write, zxid: Zxid) -> io::Result<()> {
        writeln!(out, "{}", json_text(&json!({ "zabra_export": FORMAT, "path": self.path, "zxid": zxid })))
    }

    fn write_entry(&self, out: &mut impl Write, entry: Entry, progress: &ProgressBar) -> Result {
        if entry.lifetime != Lifetime::Ephemeral && !self.leaves_out(&entry.path) {
            writeln!(out, "{}", json_text(&self.entry_json(entry)?))?;
            progress.inc(1);
        }
        Ok(())
    }

    fn leaves_out(&self, path: &Path) -> bool {
        self.path.is_root() && path.lineage().any(|ancestor| ancestor == SYSTEM_NODE)
    }

    fn entry_json(&self, entry: Entry) -> Result<Value> {
        let masked = |grant: &Grant| matches!(&grant.identity, Identity::Digest(id) if id.ends_with(":x"));
        if entry.acl.grants().iter().any(masked) {
            return Err(incomplete(format!("see the digests in the ACL of {}", entry.path)));
        }
        let name = entry.path.as_str()[self.path.as_str().len()..].trim_start_matches('/');
        let mut object = json!({ "name": name });
        if !entry.acl.is_open() {
            object["acl"] = entry.acl.grants().iter().map(grant_text).collect();
        }
        if entry.next_sequence > 0 {
            object["next_sequence"] = entry.next_sequence.into();
        }
        match entry.lifetime {
            Lifetime::Container => object["container"] = true.into(),
            Lifetime::Ttl { ms } => object["ttl_ms"] = ms.into(),
            Lifetime::Persistent | Lifetime::Ephemeral => {}
        }
        Ok(entry.data.iter().fold(object, |object, data| with_data(object, data)))
    }
}

fn incomplete(what: String) -> Failure {
    Failure::with_code(exit::DENIED, format!("the copy would be incomplete: this login may not {what}"))
}

/// A node's line, as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    /// Relative to the top, whose own is empty.
    name: String,
    data: Option<String>,
    data_base64: Option<String>,
    acl: Option<Vec<String>>,
    #[serde(default)]
    container: bool,
    ttl_ms: Option<u64>,
    #[serde(default)]
    next_sequence: u32,
}

impl Import {
    pub async fn run(self, remote: &mut Remote) -> Result {
        // A fault anywhere in the file is found before anything is written.
        let nodes = self.read(input::open(&self.file)?)?;
        self.placement.put(remote, &nodes, "Imported").await
    }

    fn read(&self, export: impl Read) -> Result<Vec<Entry>> {
        let (mut nodes, mut paths, mut count) = (Vec::new(), HashSet::new(), None);
        for (number, line) in (1..).zip(input::lines(export)) {
            let line = line?;
            let fault = |cause: String| Failure::bad_input(format!("line {number} of the export: {cause}"));
            let value = serde_json::from_str::<Value>(&line);
            match value {
                Ok(header) if number == 1 && header["zabra_export"] == FORMAT => {}
                _ if number == 1 => {
                    return Err(fault("it is not the header that `zabra export` writes".into()));
                }
                _ if line.trim().is_empty() => {}
                _ if count.is_some() => return Err(fault("it follows the last line".into())),
                Err(error) => return Err(fault(error.to_string())),
                Ok(last) if last["nodes"].is_u64() => count = last["nodes"].as_u64(),
                Ok(node) => {
                    let entry = self.parse_entry(node).map_err(|error| fault(error.to_string()))?;
                    let has_parent = entry.path.lineage().nth(1).is_some_and(|parent| paths.contains(parent));
                    if !(has_parent || entry.path == self.path) || !paths.insert(entry.path.clone()) {
                        return Err(fault(format!("{} is repeated, or comes before its parent", entry.path)));
                    }
                    nodes.push(entry);
                }
            }
        }
        match count {
            Some(count) if count == nodes.len() as u64 => Ok(nodes),
            Some(count) => Err(Failure::bad_input(format!(
                "the export has {} nodes, but its last line says {count}",
                nodes.len()
            ))),
            None => Err(Failure::bad_input("the export is empty or cut short")),
        }
    }

    fn parse_entry(&self, line: Value) -> Result<Entry, Box<dyn std::error::Error>> {
        let Line { name, data, data_base64, acl, container, ttl_ms, next_sequence } =
            serde_json::from_value(line)?;
        let data = data_base64
            .map(|text| BASE64_STANDARD.decode(text))
            .transpose()?
            .or(data.map(String::into_bytes));
        let path = if name.is_empty() { self.path.clone() } else { self.path.join(&name)? };
        let parse = |text: &String| grant(text).ok_or("a grant is not SCHEME:ID:PERMS");
        let acl = match acl {
            Some(texts) => Acl::new(texts.iter().map(parse).collect::<Result<_, _>>()?),
            None => Acl::default(),
        };
        let lifetime = match ttl_ms {
            _ if container => Lifetime::Container,
            Some(ms) => Lifetime::Ttl { ms },
            None => Lifetime::Persistent,
        };
        Ok(Entry { path, data: data.map(Into::into), acl, lifetime, next_sequence, stat: Stat::default() })
    }
}
