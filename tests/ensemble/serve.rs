use crate::harness::Ensemble;

#[tokio::test]
async fn three_servers_elect_a_leader_and_stop_cleanly() {
    let mut ensemble = Ensemble::running(3).await;
    let first = ensemble.converged().await;
    ensemble.terminate(first.id).await;
    assert!(ensemble.converged().await.epoch > first.epoch);
}
