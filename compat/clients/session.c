/* Uses ZooKeeper's C client on one follower, and goes on while the leader is killed.
 * Usage: session HOST:PORT */
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zookeeper/zookeeper.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

enum { WRITES = 2000 };

static sem_t connected, changed, written;
static atomic_int disconnects;

static void on_event(zhandle_t *zh, int type, int state, const char *path, void *context) {
    if (type == ZOO_CHANGED_EVENT && strcmp(path, "/c") == 0) {
        sem_post(&changed);
    } else if (type == ZOO_SESSION_EVENT && state == ZOO_CONNECTED_STATE) {
        sem_post(&connected);
    } else if (type == ZOO_SESSION_EVENT) {
        disconnects++;
    }
}

static void on_written(int code, const struct Stat *stat, const void *context) {
    CHECK(code == ZOK);
    sem_post(&written);
}

/* Each write names its version, so one that is lost, repeated or out of order fails the next. */
static void write_versions(zhandle_t *zh, int from, int to) {
    for (int version = from; version < to; version++) {
        CHECK(zoo_aset(zh, "/c/counter", "x", 1, version, on_written, NULL) == ZOK);
    }
}

static void basics(zhandle_t *zh) {
    char text[64];
    int length = sizeof text;
    struct Stat stat;
    CHECK(zoo_create(zh, "/c", NULL, -1, &ZOO_OPEN_ACL_UNSAFE, 0, NULL, 0) == ZOK);
    CHECK(zoo_get(zh, "/c", 1, text, &length, &stat) == ZOK && length == -1);

    int mode = ZOO_EPHEMERAL_SEQUENTIAL;
    CHECK(zoo_create2(zh, "/c/e-", "", 0, &ZOO_OPEN_ACL_UNSAFE, mode, text, sizeof text, &stat) == ZOK);
    CHECK(strcmp(text, "/c/e-0000000000") == 0 && stat.ephemeralOwner == zoo_client_id(zh)->client_id);

    zoo_op_t ops[2];
    zoo_op_result_t results[2];
    zoo_create_op_init(&ops[0], "/c/counter", "", 0, &ZOO_OPEN_ACL_UNSAFE, 0, text, sizeof text);
    zoo_check_op_init(&ops[1], "/c", 7);
    CHECK(zoo_multi(zh, 2, ops, results) == ZBADVERSION && results[1].err == ZBADVERSION);
    zoo_check_op_init(&ops[1], "/c", 0);
    CHECK(zoo_multi(zh, 2, ops, results) == ZOK);

    struct String_vector children;
    CHECK(zoo_get_children2(zh, "/c", 0, &children, &stat) == ZOK && children.count == 2);

    CHECK(zoo_create(zh, "/mine", "", 0, &ZOO_CREATOR_ALL_ACL, 0, NULL, 0) == ZINVALIDACL);
    CHECK(zoo_add_auth(zh, "digest", "ann:secret", 10, NULL, NULL) == ZOK);
    CHECK(zoo_create(zh, "/mine", "", 0, &ZOO_CREATOR_ALL_ACL, 0, NULL, 0) == ZOK);
}

int main(int argc, char **argv) {
    sem_init(&connected, 0, 0);
    sem_init(&changed, 0, 0);
    sem_init(&written, 0, 0);
    zoo_set_debug_level(ZOO_LOG_LEVEL_ERROR);
    zhandle_t *zh = zookeeper_init(argv[1], on_event, 40000, NULL, NULL, 0);
    CHECK(zh != NULL);
    sem_wait(&connected);
    basics(zh);

    write_versions(zh, 0, WRITES / 2);
    puts("kill");
    fflush(stdout);
    getchar();
    write_versions(zh, WRITES / 2, WRITES);
    for (int count = 0; count < WRITES; count++) {
        sem_wait(&written);
    }

    CHECK(zoo_set(zh, "/c", "new", 3, -1) == ZOK);
    sem_wait(&changed);
    CHECK(zoo_exists(zh, "/c/e-0000000000", 0, NULL) == ZOK);
    CHECK(disconnects == 0);
    CHECK(zookeeper_close(zh) == ZOK);
    puts("ok");
    return 0;
}
