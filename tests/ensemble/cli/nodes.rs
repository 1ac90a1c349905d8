use std::{fs, process::Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::Cli;
use crate::harness::{Ensemble, zabra};
use zabra::client::NewNode;

#[tokio::test]
async fn nodes_are_made_read_changed_and_deleted() {
    let ensemble = Ensemble::running(1).await;
    let cli = Cli(&ensemble);
    assert_eq!(cli.ok("create -p /app/db/host one").await, "/app/db/host\n");
    assert_eq!(cli.ok("create -s /app/job- -1").await, "/app/job-0000000001\n");
    assert_eq!(cli.ok("set /app/db/host two -v 0").await, "");
    assert_eq!(
        cli.ok("get /app/db/host /app/job-0000000001").await,
        "/app/db/host two\n/app/job-0000000001 -1\n"
    );
    assert_eq!(cli.ok("ls /app").await, "db\njob-0000000001\n");
    assert_eq!(cli.json("ls -R /app/db").await, json!(["/app/db/host"]));
    assert_eq!(cli.ok("tree /app").await, "/app\n├── db\n│   └── host\n└── job-0000000001\n");

    let stat = cli.json("stat /app/db/host").await;
    let shown = cli.ok("get -s /app/db/host").await;
    let names: Vec<_> = shown.lines().map(|line| line.split(" = ").next().unwrap()).collect();
    let expected = "two cZxid ctime mZxid mtime pZxid cversion dataVersion aclVersion ephemeralOwner dataLength numChildren";
    assert_eq!(names.join(" "), expected);
    assert!(
        shown.contains(&format!("mZxid = {:#x}\n", stat["mzxid"].as_u64().unwrap()))
            && shown.contains(" UTC 2")
    );

    let once = cli.ok("create -s /app/job- --request-id first").await;
    assert_eq!(cli.ok("create -s /app/job- --request-id first").await, once);
    assert_eq!(cli.json("delete -r /app").await, json!({ "deleted": 5 }));
    cli.fails("exists /app", 3, "").await;
}

#[tokio::test]
async fn each_kind_of_failure_has_its_exit_code() {
    let mut ensemble = Ensemble::running(1).await;
    let cli = Cli(&ensemble);
    cli.ok("create -p /a/b").await;
    cli.ok("--login ann:secret create /mine --acl auth::cdrwa").await;
    cli.ok("quota set /a --nodes 2").await;
    fs::write(ensemble.dir().join("big"), vec![0; (1 << 20) + 1]).unwrap();
    for (line, code, message) in [
        ("create a", 2, "does not start with /"),
        ("set /a", 2, "needs DATA"),
        ("set /a -f missing", 1, "cannot read missing"),
        ("--tls-ca big get /a", 2, "big holds no certificate"),
        ("serve --check --tls-cert big", 2, "--tls-cert is for clients"),
        ("--server nowhere get /a", 2, "not host:port"),
        ("get /b", 3, "/b does not exist"),
        ("create /b/c", 3, "parent node /b"),
        ("create /a", 4, "already exists"),
        ("delete /a", 4, "has children"),
        ("set /a x -v 7", 4, "version 0, not 7"),
        ("--login ann:wrong get /mine", 5, "ACL of /mine"),
        ("create /a/c", 8, "quota on /a"),
        ("set /mine -f big", 8, "limit of 1048576"),
    ] {
        cli.fails(line, code, message).await;
    }
    assert_eq!(cli.ok("quota get /a").await, "nodes = 2 of 2\nbytes = 0, with no limit\n");
    cli.ok("quota delete /a").await;
    cli.fails("quota delete /a", 0, "warning: /a has no quota").await;
    cli.ok("create /a/c").await;

    let ann = cli.piped(b"secret\n", "digest ann").await.success();
    assert_eq!(cli.ok("--login ann:secret acl get /mine").await, format!("digest:{}:cdrwa\n", ann.trim()));
    cli.ok("--login ann:secret acl set /mine world:anyone:r,auth::a").await;
    cli.ok("get /mine").await;

    ensemble.kill(ensemble.ids()[0]);
    Cli(&ensemble).fails("get /a", 6, "refused").await;
}

#[tokio::test]
async fn data_reaches_a_pipe_exactly_and_is_escaped_in_text() {
    let ensemble = Ensemble::running(1).await;
    let (cli, data) = (Cli(&ensemble), b"\x1b[2J\xff\n\0");
    cli.piped(data, "create /raw -f -").await.success();
    assert_eq!(cli.start("get /raw").end().await.stdout, data);
    assert_eq!(cli.json("get /raw").await["data_base64"], "G1sySv8KAA==");
    assert!(cli.ok("get -s /raw").await.starts_with("\\u{1b}[2J\\xff\n\\u{0}\n"));

    for line in ["get /raw", "tree", "export /", "completions bash"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = zabra();
        command.args(["--server", &ensemble.addresses()]).args(line.split(' '));
        let output = command.stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");
    }
}

#[tokio::test]
async fn a_transaction_takes_all_its_steps_or_none() {
    let ensemble = Ensemble::running(1).await;
    let cli = Cli(&ensemble);
    assert_eq!(cli.ok("multi 'check /a --absent' 'create /a \"x y\"' 'set /a z -v 0'").await, "/a\n");
    let steps = b"# Move it.\ncreate /b z\n\ncheck /a -v 0\ndelete /a\n";
    cli.piped(steps, "multi -f -").await.failure(4, "step 4: node /a is at version 1, not 0");
    cli.fails("multi 'create /b' 'ls /'", 2, "step 2: unrecognized subcommand 'ls'").await;
    cli.fails("exists /b", 3, "").await;
}

#[tokio::test]
async fn a_watch_prints_each_change_and_can_start_in_the_past() {
    let ensemble = Ensemble::running(1).await;
    let cli = Cli(&ensemble);
    let start = cli.json("create /w old").await["stat"]["czxid"].as_u64().unwrap();
    let mut watch = cli.start("watch -r --initial --data -n 3 /w");
    assert!(watch.line().await.ends_with(" EXISTS /w old"));

    let mut member = cli.start("--session-timeout 80s create -e /w/member 'a\nb'");
    member.line().await;
    cli.ok("set /w new").await;
    member.signal(Signal::INT);
    member.end().await.success();
    let printed = watch.end().await.success();
    let (zxids, changes): (Vec<_>, Vec<_>) =
        printed.lines().map(|line| line.split_once(' ').unwrap()).unzip();
    assert_eq!(changes, ["CREATED /w/member a\\nb", "CHANGED /w new", "DELETED /w/member"]);

    assert_eq!(
        cli.ok(&format!("watch -r --from {} -n 1 /w", zxids[1])).await,
        format!("{} DELETED /w/member\n", zxids[2])
    );
    assert_eq!(cli.json(&format!("watch --from {start} -n 1 /w")).await["kind"], "CHANGED");
    cli.fails("watch --from 0x900000000 /w", 9, "this ensemble never reached zxid 0x900000000").await;
}

#[tokio::test]
async fn a_script_has_one_session_and_stops_at_its_first_failure() {
    let ensemble = Ensemble::running(1).await;
    let cli = Cli(&ensemble);
    let ended = cli
        .piped(
            b"create -e /e 'a b'\n# Still there.\nget /e\nls /e --json\nget /x\ncreate /y\n",
            "shell --session-timeout 80s",
        )
        .await;
    assert_eq!(ended.stdout, b"/e\na b\n[]\n");
    ended.failure(3, "/x does not exist");
    assert_eq!(cli.ok("ls").await, "zookeeper\n");
}

#[tokio::test]
async fn a_script_runs_as_it_arrives_and_can_be_stopped_between_lines() {
    let ensemble = Ensemble::running(1).await;
    let cli = Cli(&ensemble);
    let mut shell = cli.start("shell --session-timeout 80s");
    shell.send(b"create -e /e\n").await;
    assert_eq!(shell.line().await, "/e");
    // With the input still open, this would wait for ever if it could read it.
    shell.send(b"lock /l -- cat\nexists /e\n").await;
    assert_eq!(shell.line().await, "true");

    shell.signal(Signal::TERM);
    assert!(!shell.has_output().await);
    shell.end().await.failure(143, "");
    assert_eq!(cli.ok("ls").await, "l\nzookeeper\n");
}

#[tokio::test]
async fn an_import_keeps_data_acls_and_counters() {
    let ensemble = Ensemble::running(1).await;
    let cli = Cli(&ensemble);
    let script =
        b"create /a top\ncreate -s /a/n-\ncreate -s /a/n- ''\ndelete /a/n-0000000001\ncreate -c /a/box\n\
        create -t 9d /a/ttl\ncreate -p /a/sealed/in 1\nacl set /a/sealed auth::ra\n";
    cli.piped(script, "--login ann:secret shell --session-timeout 80s").await.success();
    cli.piped(b"\xff", "create /a/raw -f -").await.success();
    let mut ephemeral = cli.start("--session-timeout 80s create -e /a/e");
    ephemeral.line().await;

    cli.fails("export /a a.jsonl", 5, "would be incomplete").await;
    assert!(!ensemble.dir().join("a.jsonl").exists());
    assert_eq!(cli.ok("--login ann:secret export /a a.jsonl").await, "Exported 7 nodes.\n");
    let export = fs::read_to_string(ensemble.dir().join("a.jsonl")).unwrap();
    cli.fails("export /a a.jsonl", 5, "would be incomplete").await;
    cli.fails("export /missing a.jsonl", 3, "/missing").await;
    assert_eq!(fs::read_to_string(ensemble.dir().join("a.jsonl")).unwrap(), export);
    let cut = export.trim_end().rsplit_once('\n').unwrap().0;
    cli.piped(cut.as_bytes(), "import /b").await.failure(2, "cut short");
    cli.fails("import /a a.jsonl", 4, "/a already exists").await;

    assert_eq!(cli.ok("--login bob:other import /b a.jsonl").await, "Imported 7 nodes.\n");
    let copy = cli.ok("--login ann:secret export /b").await;
    assert_eq!(copy.lines().skip(1).collect::<Vec<_>>(), export.lines().skip(1).collect::<Vec<_>>());
    assert_eq!(cli.ok("create -s /b/n-").await, cli.ok("create -s /a/n-").await.replace("/a", "/b"));

    let everything = cli.ok("--login ann:secret export /").await;
    let other = Ensemble::running(1).await;
    Cli(&other).piped(everything.as_bytes(), "--login ann:secret import /").await.success();
    assert_eq!(Cli(&other).json("--login ann:secret get /b/sealed/in").await["data"], Value::from("1"));
}

#[tokio::test]
#[ignore = "keeps a core busy for a minute"]
async fn a_subtree_that_is_too_large_for_one_write_is_deleted_in_batches() {
    let ensemble = Ensemble::running(1).await;
    let (cli, client) = (Cli(&ensemble), ensemble.client().await);
    // Each of these nodes counts for over 30,000 bytes of the 256 MiB that one write may delete.
    let (long, deep) = ("n".repeat(30_000), "/d".repeat(499));
    for branch in 0..19 {
        client.create_with(NewNode::new(format!("/big/{long}/{branch}{deep}")).parents()).await.unwrap();
    }
    cli.fails("delete -r /big -v 0", 8, "to delete it in batches, leave out -v").await;
    assert_eq!(cli.json("delete -r /big").await["deleted"], 2 + 19 * 500);
    assert_eq!(client.list("/").await.unwrap(), ["zookeeper"]);
}
