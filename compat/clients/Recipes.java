import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.cache.ChildData;
import org.apache.curator.framework.recipes.cache.CuratorCache;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryForever;

/** Curator's lock, leader latch and cache, used while the leader is killed. Usage: Recipes HOSTS */
public class Recipes {
    static final int CLIENTS = 4, TURNS = 40;

    public static void main(String[] arguments) {
        try {
            run(arguments[0]);
            System.out.println("ok");
            System.exit(0);
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }

    static void run(String hosts) throws Exception {
        List<CuratorFramework> clients = new ArrayList<>();
        List<LeaderLatch> latches = new ArrayList<>();
        for (int number = 0; number < CLIENTS; number++) {
            CuratorFramework client = CuratorFrameworkFactory.newClient(hosts, 40_000, 15_000, new RetryForever(100));
            client.start();
            clients.add(client);
            latches.add(new LeaderLatch(client, "/app/latch", "client" + number));
            latches.get(number).start();
        }
        await("one leader", () -> leaders(latches).size() == 1);
        CuratorCache cache = CuratorCache.build(clients.get(0), "/app/data");
        cache.start();
        clients.get(1).create().creatingParentsIfNeeded().forPath("/app/data/count", "0".getBytes());

        countUnderLock(clients);
        String total = String.valueOf(CLIENTS * TURNS);
        await("the cache to see " + total, () ->
            cache.get("/app/data/count").map(ChildData::getData).map(String::new).orElse("").equals(total));
        clients.get(2).delete().idempotent().forPath("/app/data/count");
        await("the cache to see the delete", () -> cache.get("/app/data/count").isEmpty());

        while (!latches.isEmpty()) {
            await("one leader of " + latches.size(), () -> {
                List<LeaderLatch> leaders = leaders(latches);
                if (leaders.size() != 1) {
                    return false;
                }
                leaders.get(0).close();
                return latches.remove(leaders.get(0));
            });
        }
    }

    /** Every client adds to one number by reading and then writing it, which only the lock makes safe. */
    static void countUnderLock(List<CuratorFramework> clients) throws Exception {
        AtomicInteger holders = new AtomicInteger();
        ExecutorService threads = Executors.newCachedThreadPool();
        List<Future<?>> workers = new ArrayList<>();
        for (CuratorFramework client : clients) {
            workers.add(threads.submit(() -> {
                InterProcessMutex lock = new InterProcessMutex(client, "/app/lock");
                for (int turn = 0; turn < TURNS; turn++) {
                    lock.acquire();
                    check(holders.incrementAndGet() == 1, "two clients hold the lock");
                    int count = Integer.parseInt(new String(client.getData().forPath("/app/data/count")));
                    if (count == CLIENTS * TURNS / 3) {
                        System.out.println("kill");
                        System.in.read();
                    }
                    client.setData().forPath("/app/data/count", String.valueOf(count + 1).getBytes());
                    holders.decrementAndGet();
                    lock.release();
                }
                return null;
            }));
        }
        for (Future<?> worker : workers) {
            worker.get(2, TimeUnit.MINUTES);
        }
    }

    static List<LeaderLatch> leaders(List<LeaderLatch> latches) {
        return latches.stream().filter(LeaderLatch::hasLeadership).toList();
    }

    static void await(String what, Callable<Boolean> condition) throws Exception {
        long deadline = System.nanoTime() + TimeUnit.MINUTES.toNanos(2);
        while (!condition.call()) {
            check(System.nanoTime() < deadline, "gave up waiting for " + what);
            Thread.sleep(20);
        }
    }

    static void check(boolean condition, String failure) {
        if (!condition) {
            throw new AssertionError(failure);
        }
    }
}
