import java.util.concurrent.CountDownLatch;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.leader.LeaderSelector;
import org.apache.curator.framework.recipes.leader.LeaderSelectorListenerAdapter;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.retry.RetryForever;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.recipes.leader.LeaderElectionSupport;
import org.apache.zookeeper.recipes.lock.LockListener;
import org.apache.zookeeper.recipes.lock.WriteLock;

/** Takes a lock, prints "held", and keeps it until its input ends. Usage: Contender HOSTS PATH RECIPE */
public final class Contender {
    private Contender() {}

    public static void main(String[] arguments) throws Exception {
        try (CuratorFramework client =
                CuratorFrameworkFactory.newClient(arguments[0], 40_000, 40_000, new RetryForever(100))) {
            client.start();
            client.blockUntilConnected();
            take(client, arguments[1], arguments[2]);
            System.out.println("held");
            System.in.readAllBytes();
        }
    }

    private static void take(CuratorFramework client, String path, String recipe) throws Exception {
        ZooKeeper zooKeeper = client.getZookeeperClient().getZooKeeper();
        switch (recipe) {
            case "InterProcessMutex" -> new InterProcessMutex(client, path).acquire();
            case "readLock" -> new InterProcessReadWriteLock(client, path).readLock().acquire();
            case "writeLock" -> new InterProcessReadWriteLock(client, path).writeLock().acquire();
            case "LeaderLatch" -> {
                LeaderLatch latch = new LeaderLatch(client, path);
                latch.start();
                latch.await();
            }
            case "LeaderSelector" -> select(client, path);
            case "WriteLock" -> lock(zooKeeper, path);
            case "LeaderElectionSupport" -> elect(zooKeeper, path);
            default -> throw new IllegalArgumentException("there is no recipe " + recipe);
        }
    }

    private static void select(CuratorFramework client, String path) throws InterruptedException {
        CountDownLatch won = new CountDownLatch(1);
        new LeaderSelector(client, path, new LeaderSelectorListenerAdapter() {
            @Override
            public void takeLeadership(CuratorFramework leader) throws InterruptedException {
                won.countDown();
                // Returning would give up the leadership.
                Thread.currentThread().join();
            }
        }).start();
        won.await();
    }

    private static void lock(ZooKeeper zooKeeper, String path) throws Exception {
        CountDownLatch won = new CountDownLatch(1);
        new WriteLock(zooKeeper, path, null, new LockListener() {
            @Override
            public void lockAcquired() {
                won.countDown();
            }

            @Override
            public void lockReleased() {}
        }).lock();
        won.await();
    }

    private static void elect(ZooKeeper zooKeeper, String path) throws InterruptedException {
        CountDownLatch won = new CountDownLatch(1);
        LeaderElectionSupport election = new LeaderElectionSupport();
        election.setZooKeeper(zooKeeper);
        election.setRootNodeName(path);
        election.setHostName("contender");
        election.addListener(event -> {
            if (event == LeaderElectionSupport.EventType.ELECTED_COMPLETE) {
                won.countDown();
            }
        });
        election.start();
        won.await();
    }
}
