//! The commands that work on a stopped server: `data verify`, `data log`, `restore` and `recover`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use zabra::{
    client::{Client, NewNode},
    internal::{
        state::{self, Txn},
        storage::{Offline, Settings},
        zab::Body,
    },
    model::{Acl, Epoch, Grant, Identity, Perms, ServerId},
};

use crate::harness::{Ensemble, SUPER_LOGIN, zabra};

const ONE: ServerId = ServerId(1);

struct Ran {
    code: i32,
    out: String,
    err: String,
}

impl Ran {
    fn from(command: &mut Command) -> Ran {
        let output = command.stdin(Stdio::null()).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code().unwrap(), out, err }
    }

    #[track_caller]
    fn succeeded(self) -> String {
        assert_eq!(self.code, 0, "{}", self.err);
        self.out
    }

    #[track_caller]
    fn failed(self, code: i32, cause: &str) -> Ran {
        assert!(self.code == code && self.err.contains(cause), "exit code {}: {}", self.code, self.err);
        self
    }
}

fn offline(ensemble: &Ensemble, id: ServerId, args: &[&str]) -> Ran {
    Ran::from(zabra().args(args).arg("--config").arg(ensemble.config_file(id)))
}

fn back_up(ensemble: &Ensemble) -> String {
    let file = ensemble.dir().join("backup").display().to_string();
    let reach = ["--server", &ensemble.addresses(), "--login", SUPER_LOGIN, "--timeout", "90s"];
    Ran::from(zabra().args(reach).args(["backup", &file])).succeeded();
    file
}

fn file_named(directory: &Path, prefix: &str) -> PathBuf {
    let entries = fs::read_dir(directory).unwrap().map(Result::unwrap);
    let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    named.map(|entry| entry.path()).max().unwrap()
}

fn secret_acl() -> Acl {
    let ann = Grant { identity: Identity::new("digest", "ann:c2VjcmV0IGhhc2g="), perms: Perms::ALL };
    Acl::new(vec![ann, Grant { identity: Identity::Anyone, perms: Perms::READ }])
}

/// A node of each kind. The ephemeral one lasts as long as the client.
async fn populate(ensemble: &Ensemble) -> Client {
    ensemble.leader().await;
    let client = ensemble.client().await;
    client.create("/app", "one\x1b[2J").await.unwrap();
    client.create_with(NewNode::new("/app/job-").sequential()).await.unwrap();
    client.create_with(NewNode::new("/app/lock").ephemeral()).await.unwrap();
    client.create_with(NewNode::new("/private").acl(&secret_acl())).await.unwrap();
    client.set("/app", vec![b'x'; 10_000], Some(0)).await.unwrap();
    client
}

/// All of `populate` but the ephemeral node is there, and new zxids are above `old_epoch`.
async fn assert_carries_on(ensemble: &Ensemble, old_epoch: Epoch) {
    ensemble.leader().await;
    let client = ensemble.client().await;
    assert_eq!(client.get("/app").await.unwrap().data, vec![b'x'; 10_000]);
    assert_eq!(client.list("/app").await.unwrap(), ["job-0000000000"]);
    assert_eq!(client.get_acl("/private").await.unwrap().0.grants().len(), 2);
    let job = client.create_with(NewNode::new("/app/job-").sequential()).await.unwrap();
    assert_eq!(job.path.as_str(), "/app/job-0000000002");
    assert!(job.stat.czxid.epoch().0 > old_epoch.0 + 65_536, "{}", job.stat.czxid);

    let config = client.get("/zookeeper/config").await.unwrap().data;
    let config = String::from_utf8_lossy(&config);
    assert_eq!(config.matches("server.").count(), ensemble.ids().len(), "{config}");
    assert!(config.contains(&ensemble.address(ONE).to_string()), "{config}");
    ensemble.converged().await;
}

#[tokio::test]
async fn the_log_is_printed_as_text_with_no_secrets() {
    let mut ensemble = Ensemble::running(1).await;
    let client = populate(&ensemble).await;
    let (session, set) = (client.session().unwrap(), client.get("/app").await.unwrap().stat.mzxid);
    offline(&ensemble, ONE, &["data", "log"]).failed(1, "is in use by another zabra process");
    ensemble.kill(ONE);

    let log = offline(&ensemble, ONE, &["data", "log", "--data-bytes", "8"]).succeeded();
    for entry in [
        "Z membership cluster=0x",
        "Z open-session timeout=90000ms\n",
        &format!("Z create /app \"one\\x1b[2J\" session={session}\n"),
        " ephemeral session=",
        " acl=digest:ann:x:cdrwa,world:anyone:r ",
        "Z set /app \"xxxxxxxx\"... (10000 bytes) version=0 ",
    ] {
        assert!(log.contains(entry), "{entry:?} is not in\n{log}");
    }
    let json = offline(&ensemble, ONE, &["--json", "data", "log"]).succeeded();
    let password = first_session_password(&ensemble.data_dir(ONE));
    for secret in ["c2VjcmV0".into(), hex::encode(password), format!("{password:?}")] {
        assert!(!log.contains(&secret) && !json.contains(&secret), "{secret}");
    }

    let tail = offline(&ensemble, ONE, &["--json", "data", "log", "--from", &set.to_string()]).succeeded();
    let first: serde_json::Value = serde_json::from_str(tail.lines().next().unwrap()).unwrap();
    assert_eq!((&first["zxid"], &first["session"]), (&set.0.into(), &session.to_string().into()));
}

fn first_session_password(data_dir: &Path) -> [u8; 16] {
    let batches = Offline::open(&Settings::new(data_dir, data_dir)).unwrap().log().unwrap();
    let password = |payload: &[u8]| match postcard::from_bytes::<Txn>(payload).unwrap().command {
        state::Command::OpenSession { password, .. } => Some(password.0),
        _ => None,
    };
    let in_batch =
        |body: &Body| if let Body::Writes(all) = body { all.iter().find_map(password) } else { None };
    batches.iter().find_map(|batch| in_batch(&batch.body)).unwrap()
}

#[tokio::test]
async fn verify_names_each_damaged_file_and_says_whether_it_matters() {
    let mut ensemble = Ensemble::new(1);
    let verify = |ensemble: &Ensemble| offline(ensemble, ONE, &["data", "verify"]);
    verify(&ensemble).failed(1, "holds no zabra data");
    offline(&ensemble, ONE, &["data", "verify", "--set", "dataLogDri=log"]).failed(1, "dataLogDri");
    ensemble.start(ONE);
    let _client = populate(&ensemble).await;
    ensemble.kill(ONE);
    assert!(verify(&ensemble).succeeded().contains("an unbroken log from zxid 0x100000000 to"));

    let directory = ensemble.data_dir(ONE).join("zabra");
    fs::write(directory.join("manifest.a"), "rot").unwrap();
    let report = verify(&ensemble).failed(1, "the server can start without them").out;
    assert!(report.contains("manifest.a: DAMAGED: it fails its checksum"), "{report}");

    fs::remove_file(file_named(&directory, "log.").join("bulk")).unwrap();
    let report = verify(&ensemble).failed(1, "the history is damaged").out;
    assert!(report.contains("bulk: DAMAGED: it is missing"), "{report}");
    offline(&ensemble, ONE, &["recover", "--yes"]).failed(1, "bulk is damaged");
}

#[tokio::test]
async fn a_backup_founds_a_new_cluster_with_higher_zxids() {
    let old = Ensemble::running(1).await;
    let _client = populate(&old).await;
    let (backup, epoch) = (back_up(&old), old.status(ONE).await.epoch);

    // The member that is left empty must take the others' state, though its id would win a tie.
    let mut new = Ensemble::new(3);
    for id in [ONE, ServerId(2)] {
        assert!(offline(&new, id, &["restore", &backup]).succeeded().starts_with("Restored 7 nodes"));
    }
    new.start_all();
    assert_carries_on(&new, epoch).await;
}

#[tokio::test]
async fn a_restore_takes_only_a_whole_backup_and_replaces_no_history() {
    let mut ensemble = Ensemble::running(1).await;
    let _client = populate(&ensemble).await;
    let backup = back_up(&ensemble);
    ensemble.kill(ONE);
    offline(&ensemble, ONE, &["restore", &backup]).failed(1, "this server already has a history");

    ensemble.wipe(ONE);
    let (cut, bytes) = (format!("{backup}.cut"), fs::read(&backup).unwrap());
    fs::write(&cut, &bytes[..bytes.len() - 1]).unwrap();
    offline(&ensemble, ONE, &["restore", &cut]).failed(1, "it is cut short");
    offline(&ensemble, ONE, &["restore", &backup, "--epoch", "1"])
        .failed(2, "the new epoch is 1, but must be");
    assert!(!ensemble.data_dir(ONE).exists());

    // A server that was started too early has a directory, but no history to lose.
    let mut new = Ensemble::new(3);
    new.start(ONE);
    new.status(ONE).await;
    new.kill(ONE);
    for id in new.ids() {
        offline(&new, id, &["restore", &backup, "--epoch", "500000"]).succeeded();
    }
    new.start_all();
    assert_carries_on(&new, Epoch(500_000 - 65_536)).await;
}

#[tokio::test]
async fn one_survivor_of_three_recovers_once_the_operator_accepts_the_loss() {
    let mut ensemble = Ensemble::running(3).await;
    let _client = populate(&ensemble).await;
    let epoch = ensemble.converged().await.epoch;
    ensemble.ids().into_iter().for_each(|id| ensemble.kill(id));
    [ServerId(2), ServerId(3)].into_iter().for_each(|id| ensemble.wipe(id));

    let before = offline(&ensemble, ONE, &["data", "verify"]).succeeded();
    let warning = offline(&ensemble, ONE, &["recover"]).failed(2, "to accept this, add --yes").err;
    assert!(warning.contains("Any later write is LOST") && warning.contains("were 1, 2, 3"), "{warning}");
    assert_eq!(offline(&ensemble, ONE, &["data", "verify"]).succeeded(), before);

    offline(&ensemble, ONE, &["recover", "--yes"]).succeeded();
    assert!(file_named(&ensemble.data_dir(ONE).join("zabra/replaced-0001"), "log.").is_dir());
    ensemble.start(ONE);
    ensemble.status(ONE).await;
    ensemble.start_all();
    assert_carries_on(&ensemble, epoch).await;
}
