//! The words that list connections, sessions and watches.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::SystemTime,
};

use crate::{
    api::{
        Context, unix_ms,
        zookeeper::{ClientReport, codes::Opcode},
    },
    model::{Path, SessionId},
    node::Inspection,
    state::State,
};

/// A line for each client, then an empty one.
pub fn clients(context: &Context, detailed: bool) -> String {
    let line = |client: &Arc<ClientReport>| {
        let ClientReport { address, traffic, .. } = &**client;
        let [outstanding, received, sent] =
            [&traffic.outstanding, &traffic.received, &traffic.sent].map(|count| count.load(Relaxed));
        let details = if detailed { details(client) } else { String::new() };
        // No brackets around an IPv6 address: zktop does not expect them.
        let (ip, port) = (address.ip().to_canonical(), address.port());
        format!(" /{ip}:{port}[1](queued={outstanding},recved={received},sent={sent}{details})\n")
    };
    context.zookeeper_clients.reports().iter().map(line).collect::<String>() + "\n"
}

fn details(client @ ClientReport { session, established, timeout_ms, .. }: &ClientReport) -> String {
    let activity = client.activity();
    let fields: [(&str, &dyn Display); _] = [
        ("sid", &session.unwrap_or(SessionId(0))),
        ("lop", &activity.opcode.map_or("NA", Opcode::label)),
        ("est", &unix_ms(*established)),
        ("to", timeout_ms),
        ("lcxid", &format_args!("{:#x}", activity.xid)),
        ("lzxid", &activity.zxid),
        ("lresp", &activity.answered_at.map_or(0, |at| unix_ms(SystemTime::now() - at.elapsed()))),
        ("llat", &activity.last.as_millis()),
        ("minlat", &activity.min.unwrap_or_default().as_millis()),
        ("avglat", &(activity.total.as_millis() / u128::from(activity.samples.max(1)))),
        ("maxlat", &activity.max.as_millis()),
    ];
    fields.iter().map(|(key, value)| format!(",{key}={value}")).collect()
}

/// Answers a word that needs the whole state.
pub async fn answer(word: &'static str, context: &Context) -> Option<String> {
    let describe = move |inspection: &Inspection, context: &Context| match word {
        "dump" => dump(&inspection.image.state, context),
        "wchc" => groups(watches(inspection).collect()) + "\n",
        "wchp" => groups(watches(inspection).map(|(session, path)| (path, session)).collect()) + "\n",
        _ => wchs(inspection),
    };
    inspect(context, describe).await
}

/// The whole state may be large, so `describe` waits for its turn and runs on a thread of its own.
pub async fn inspect<T: Send + 'static>(
    context: &Context,
    describe: impl FnOnce(&Inspection, &Context) -> T + Send + 'static,
) -> Option<T> {
    let turn = context.limits.listings.take(1).await;
    let (inspection, context) = (context.node.inspect().await.ok()?, context.clone());
    let work = move || {
        let _turn = turn;
        describe(&inspection, &context)
    };
    tokio::task::spawn_blocking(work).await.ok()
}

pub fn watches(inspection: &Inspection) -> impl Iterator<Item = (SessionId, &Path)> {
    inspection.connections.iter().flat_map(|connection| {
        let session = connection.session.unwrap_or(SessionId(0));
        connection.watched.iter().map(move |path| (session, path))
    })
}

fn wchs(inspection: &Inspection) -> String {
    let [connections, paths, total] = watch_counts(inspection);
    format!("{connections} connections watching {paths} paths\nTotal watches:{total}\n")
}

/// The connections that watch, the paths that are watched, and the watches.
pub fn watch_counts(inspection: &Inspection) -> [usize; 3] {
    let connections =
        inspection.connections.iter().filter(|connection| !connection.watched.is_empty()).count();
    let paths = watches(inspection).map(|(_, path)| path).collect::<BTreeSet<_>>().len();
    [connections, paths, watches(inspection).count()]
}

/// Each heading on a line, with its items indented below it.
fn groups<H: Display + Ord, I: Display>(pairs: BTreeSet<(H, I)>) -> String {
    let mut groups = BTreeMap::<H, String>::new();
    for (heading, item) in pairs {
        *groups.entry(heading).or_default() += &format!("\t{item}\n");
    }
    groups.iter().map(|(heading, items)| format!("{heading}\n{items}")).collect()
}

fn dump(state: &State, context: &Context) -> String {
    let mut text = format!("SessionTracker dump:\nGlobal Sessions({}):\n", state.summary().sessions);
    text.extend(state.sessions().map(|(id, session)| format!("{id}\t{}ms\n", session.timeout_ms)));

    let owners = || state.sessions().filter(|(_, session)| session.ephemerals().next().is_some());
    text += &format!("ephemeral nodes dump:\nSessions with Ephemerals ({}):\n", owners().count());
    for (id, session) in owners() {
        text += &format!("{id}:\n");
        text.extend(session.ephemerals().map(|path| format!("\t{path}\n")));
    }

    let clients = context.zookeeper_clients.reports();
    text += &format!("Connections dump:\nConnections ({}):\n", clients.len());
    text.extend(clients.iter().map(|client| {
        format!("\tip: /{} sessionId: {}\n", client.address, client.session.unwrap_or(SessionId(0)))
    }));
    text
}
