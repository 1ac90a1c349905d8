//! Follows `docs/tutorial.md`: types each command in its terminal, and checks what the page says it prints.

use std::collections::BTreeMap;

use rustix::process::Signal;
use zabra::model::ServerId;

use crate::{
    cli::{Cli, Job},
    harness::{CLIENT_PORT, Ensemble, eventually, signal},
};

const PAGE: &str = include_str!("../../docs/tutorial.md");
/// A line that stands for any number of lines.
const ELIDED: &str = "...";
/// Timeouts are long, so that a busy machine causes no elections.
const SETTINGS: &str = "--set leaderTimeoutMs=3000 --set quorumPatienceMs=30000 --set diskTimeoutMs=60000 \
                        --set minFreeDiskBytes=1MiB --set minSessionTimeout=80000 --set maxSessionTimeout=80000";

/// What the reader types in a terminal, if anything, and the lines that the page shows after it.
struct Step {
    terminal: &'static str,
    typed: Option<&'static str>,
    shown: Vec<&'static str>,
}

fn steps() -> Vec<Step> {
    let mut steps = Vec::new();
    for block in PAGE.split("```console\n").skip(1) {
        let mut lines = block.lines().take_while(|line| *line != "```");
        let terminal = lines.next().unwrap().strip_prefix("# Terminal ").expect("a terminal's name");
        for (index, line) in lines.enumerate() {
            let typed = line.strip_prefix("$ ").or((line == "^C").then_some(line));
            if typed.is_some() || index == 0 {
                steps.push(Step { terminal, typed, shown: Vec::new() });
            }
            if typed.is_none() {
                steps.last_mut().unwrap().shown.push(line);
            }
        }
    }
    steps
}

/// Maps each pid, zxid and fencing token on the page to its value in this run, once that has been printed.
#[derive(Clone, Default)]
struct Numbers(BTreeMap<String, String>);

impl Numbers {
    /// Whether a printed line is the one shown. Server numbers and epochs may differ freely.
    fn match_line(&mut self, shown: &str, printed: &str) -> bool {
        let words = |line| str::split(line, [' ', '(', ')', '.']).filter(|word| !word.is_empty());
        let is_number = |word: &str| word.starts_with("0x") || word.parse::<u64>().is_ok();
        let (mut learned, mut previous) = (self.0.clone(), "");
        let same = words(shown).count() == words(printed).count()
            && words(shown).zip(words(printed)).all(|(shown, printed)| {
                let label = std::mem::replace(&mut previous, shown).to_lowercase();
                if !is_number(shown) || !is_number(printed) {
                    shown == printed
                } else if shown.len() >= 5 {
                    learned.entry(shown.into()).or_insert(printed.into()) == printed
                } else {
                    shown == printed || ["server", "epoch", "epoch:"].contains(&label.as_str())
                }
            });
        if same {
            self.0 = learned;
        }
        same
    }

    /// Whether a command's whole output is what the page shows.
    fn match_output(&mut self, shown: &[&str], printed: &str) -> bool {
        let (mut printed, mut skipping) = (printed.lines(), false);
        for &shown in shown {
            let found = match (shown, skipping) {
                (ELIDED, _) => true,
                (_, true) => printed.any(|line| self.match_line(shown, line)),
                (_, false) => printed.next().is_some_and(|line| self.match_line(shown, line)),
            };
            if !found {
                return false;
            }
            skipping = shown == ELIDED;
        }
        skipping || printed.next().is_none()
    }

    /// Waits until a command that is still running has printed what the page shows.
    async fn await_lines(&mut self, shown: &[&str], job: &mut Job) {
        let mut skipping = false;
        for &shown in shown {
            if shown != ELIDED {
                let mut printed = job.line().await;
                while !self.match_line(shown, &printed) {
                    assert!(skipping, "the page shows {shown:?}, but it printed {printed:?}");
                    printed = job.line().await;
                }
            }
            skipping = shown == ELIDED;
        }
    }
}

#[derive(Default)]
struct Terminal {
    /// What it has exported as `ZABRA_SERVER`.
    servers: Option<String>,
    running: Option<Job>,
}

#[tokio::test]
async fn the_tutorial_prints_what_it_says() {
    let place = Ensemble::new(1);
    let (cli, ip) = (Cli(&place), place.ip(ServerId(1)));
    let (mut terminals, mut numbers) = (BTreeMap::<_, Terminal>::new(), Numbers::default());
    let mut killed = false;

    for Step { terminal, typed, shown } in steps() {
        let terminal = terminals.entry(terminal).or_default();
        let Some(typed) = typed else {
            numbers.await_lines(&shown, terminal.running.as_mut().unwrap()).await;
            continue;
        };
        if let Some(job) = terminal.running.take() {
            if typed == "^C" {
                job.signal(Signal::INT);
                let printed = job.end().await.success();
                assert!(numbers.match_output(&shown, &printed), "after Ctrl-C it printed {printed:?}");
                continue;
            }
            assert_eq!(job.end().await.success(), "", "before `{typed}`");
        }

        if let Some(servers) = typed.strip_prefix("export ZABRA_SERVER=") {
            let moved = |address: &str| {
                let port: u16 = address.strip_prefix("127.0.0.1:").unwrap().parse().unwrap();
                format!("{ip}:{}", port - 2181 + CLIENT_PORT)
            };
            terminal.servers = Some(servers.split(',').map(moved).collect::<Vec<_>>().join(","));
            continue;
        }
        if let Some(pid) = typed.strip_prefix("kill -9 ") {
            signal(numbers.0[pid].parse().unwrap(), Signal::KILL);
            killed = true;
            continue;
        }

        let command = typed.strip_prefix("zabra ").expect("a command that this test can type");
        let line = match command {
            "dev" => format!("dev --address {ip} --port {CLIENT_PORT} {SETTINGS}"),
            _ => format!("--server {} {command}", terminal.servers.as_ref().expect("an export")),
        };
        match command.split(' ').next().unwrap() {
            "dev" | "watch" | "elect" => {
                numbers.await_lines(&shown, terminal.running.insert(cli.start(&line))).await;
            }
            // A reader is slower than this test, which may ask before another terminal has caught up.
            "status" | "ls" => {
                let prints_it = async || {
                    let printed = String::from_utf8(cli.start(&line).end().await.stdout).unwrap();
                    numbers.clone().match_output(&shown, &printed).then_some(())
                };
                eventually(typed, prints_it).await;
            }
            _ => {
                let ended = cli.start(&line).end().await;
                let printed = String::from_utf8(ended.stdout).unwrap() + &ended.stderr;
                assert!(numbers.match_output(&shown, &printed), "`{typed}` printed {printed:?}");
                assert_eq!(ended.code != Some(0), printed.starts_with("error: "), "`{typed}`");
            }
        }
    }

    assert!(killed && terminals.values().all(|terminal| terminal.running.is_none()));
    let token = |shown: &str| numbers.0[shown].parse::<u64>().unwrap();
    assert!(token("4294967301") < token("4294967303"), "Bob's fencing token is above Alice's");
}
