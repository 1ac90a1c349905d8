//! `zabra bench`.

use std::process::Output;

use serde_json::Value;

use crate::harness::{Ensemble, zabra};

const WORK: &str = "writes reads mixed create-delete load gap transactions multi-reads list fan-out \
                    recursive-watch lock sessions ephemerals acl deep";

fn bench(ensemble: &Ensemble, arguments: &str) -> Output {
    let mut command = zabra();
    command.args(["--server", &ensemble.addresses(), "--json", "bench"]);
    command.args("--connections 2 --in-flight 3 --keys 4 --size 5 --count 5 --warm-up 1ms".split(' '));
    command.args(arguments.split(' ')).output().unwrap()
}

fn reports(output: Output) -> Vec<Value> {
    assert!(output.status.success(), "{output:?}");
    serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect()
}

#[tokio::test]
async fn every_driver_does_every_work_and_an_error_fails_the_run() {
    let ensemble = Ensemble::running_with(1, &[("maxValueBytes", "1000")]).await;
    let client = ensemble.client().await;
    let before = client.list("/").await.unwrap();

    for driver in ["zookeeper", "stream", "unary"] {
        let reports = reports(bench(&ensemble, &format!("--driver {driver} {WORK}")));
        assert_eq!(
            reports.iter().map(|report| &report["work"]).collect::<Vec<_>>(),
            Vec::from_iter(WORK.split(' '))
        );
        assert!(
            reports.iter().all(|report| report["operations"] == 5 && report["driver"] == driver),
            "{reports:?}"
        );

        let output = bench(&ensemble, &format!("--driver {driver} --value-bytes 1001 writes"));
        assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
    }
    // zabra does not serve etcd's API, so each of that driver's calls is an error.
    let output = bench(&ensemble, "--driver etcd writes");
    assert!(
        !output.status.success() && String::from_utf8_lossy(&output.stderr).contains("Unimplemented"),
        "{output:?}"
    );
    assert_eq!(client.list("/").await.unwrap(), before);
}

#[tokio::test]
async fn a_sweep_is_timed_until_its_last_node_has_gone() {
    let settings = [("extendedTypesEnabled", "true"), ("znode.container.checkIntervalMs", "50")];
    let ensemble = Ensemble::running_with(1, &settings).await;
    let client = ensemble.client().await;

    for driver in ["zookeeper", "stream", "unary"] {
        for work in ["ttl-sweep", "container-sweep"] {
            let reports = reports(bench(&ensemble, &format!("--driver {driver} --keep {work}")));
            assert_eq!((&reports[0]["operations"], &reports[0]["size"]), (&1.into(), &5.into()));
            let names = client.list("/").await.unwrap();
            let root = names.iter().find(|name| name.starts_with("bench-")).unwrap();
            // This fails if the root still has a child.
            client.delete(format!("/{root}"), None).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_rate_spaces_the_requests() {
    let ensemble = Ensemble::running_with(1, &[]).await;

    let reports = reports(bench(&ensemble, "--driver zookeeper,stream,unary --rate 50 mixed create-delete"));
    assert_eq!(reports.len(), 6);
    for report in reports {
        assert!(report["operations"] == 5 && report["seconds"].as_f64() >= Some(0.1), "{report}");
    }
    let output = bench(&ensemble, "--rate 50 writes lock");
    assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("lock cannot run at a fixed --rate"));
}

#[test]
fn a_duration_of_zero_is_refused() {
    let output = zabra().args(["--server", "127.0.0.1:1", "bench", "--duration", "0s"]).output().unwrap();
    assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("would measure nothing"), "{output:?}");
}
