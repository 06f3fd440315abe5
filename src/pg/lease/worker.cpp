// The background worker's loop, which does what the core's LeaseClient asks, and the library's
// two entry points.
#include <algorithm>

#include "core/text/iso_time.h"
#include "pg/base/clock.h"
#include "pg/base/server.h"
#include "pg/lease/store.h"
#include "pg/worker_number/lease_host.h"

extern "C" {
PG_MODULE_MAGIC;
}

namespace snowflake {
namespace {

constexpr int64_t kReleaseWithinMs = 1000;  // all that a hung store adds to a shutdown
constexpr int64_t kReadWithinMs = 6000;
constexpr int64_t kReadEachMs = 2000;

LeaseTime read_time() {
    return {unix_now_us() / 1000, steady_ms()};
}

// A reload ends a wait too: it may name a store that answers.
bool worker_interrupted() {
    return ShutdownRequestPending != 0 || ConfigReloadPending != 0;
}

const char* url_trouble(const char* error) {
    return psprintf("snowflake.lease_url cannot be used: %s.", error);
}

const char* store_trouble() {
    return psprintf("The last attempt failed: %s.", store_result().error);
}

const char* describe_holder(const LeaseRecord& record) {
    if (record.state == RecordState::unreadable) {
        return "The store has a record for each that this version cannot read.";
    }
    NodeName name = record.name;
    return psprintf(R"(Number %d is held by "%s" until %s.)", record.key,
                    make_printable(name.bytes), format_iso_time(record.until_ms).text);
}

class Worker {
public:
    Worker(const LeaseHost& host, uint64_t token) : host_(host), client_({}, token, host.gate) {}

    void run() {
        MemoryContext scratch = AllocSetContextCreateInternal(TopMemoryContext, "snowflake lease",
                                                              ALLOCSET_SMALL_SIZES);
        MemoryContext outer = MemoryContextSwitchTo(scratch);
        configure();
        while (ShutdownRequestPending == 0) {
            MemoryContextReset(scratch);
            if (ConfigReloadPending != 0) {
                ConfigReloadPending = 0;
                ProcessConfigFile(PGC_SIGHUP);
                configure();
            }
            take_turn();
        }
        release();
        MemoryContextSwitchTo(outer);
    }

private:
    // A running lease is carried over to a new URL, as to a store that has lost it.
    void configure() {
        active_ = host_.read_setup(setup_);
        if (!active_) return release();
        if (const char* error = store_configure(setup_)) {
            active_ = false;  // a lease that is running stays good until its end
            return host_.publish(LeaseTrouble::bad_settings, url_trouble(error));
        }
        setup_.config.trust = store_trust();
        client_.configure(setup_.config);
    }

    void take_turn() {
        const LeaseRequest request = active_ ? client_.next(read_time()) : LeaseRequest{};
        if (request.kind == LeaseRequest::Kind::sleep)
            return sleep(active_ ? request.sleep_ms : -1);
        const int64_t timeout_ms = std::clamp<int64_t>(setup_.config.ttl_ms / 6, 1000, 5000);
        if (perform(request, timeout_ms, {INT64_MAX, worker_interrupted})) {
            publish_obstacle(request.kind == LeaseRequest::Kind::scan);
        } else if (!worker_interrupted()) {
            host_.publish(LeaseTrouble::store_down, store_trouble());
            client_.on_failure(read_time());
        }
    }

    // False if the client got nothing that it can use.
    bool perform(const LeaseRequest& request, int64_t timeout_ms, WaitLimit limit) {
        if (!store_exchange(request, timeout_ms, limit))
            return store_result().swap_stored && client_.on_stored(read_time());
        client_.on_reply(store_result().view(), read_time());
        return true;
    }

    static void sleep(int64_t duration_ms) {
        store_idle();
        if (worker_interrupted()) return;  // an exchange may have reset the latch
        (void)WaitLatch(MyLatch,
                        WL_LATCH_SET | WL_EXIT_ON_PM_DEATH | (duration_ms >= 0 ? WL_TIMEOUT : 0),
                        duration_ms, PG_WAIT_EXTENSION);
        ResetLatch(MyLatch);
    }

    // A scan that leads to a claim is no news: a store that can be read may still refuse writes.
    void publish_obstacle(bool scanned) const {
        const LeaseObstacle& obstacle = client_.obstacle();
        switch (obstacle.kind) {
            case LeaseObstacle::Kind::none:
                if (!scanned) host_.publish(LeaseTrouble::none, "");
                return;
            case LeaseObstacle::Kind::settling:
                return host_.publish(
                    LeaseTrouble::settling,
                    psprintf("The store is empty, or was restarted or replaced. Numbers can be "
                             "claimed in %.1f s.",
                             static_cast<double>(obstacle.wait_ms) / 1000));
            case LeaseObstacle::Kind::range_full:
                return host_.publish(
                    setup_.pinned ? LeaseTrouble::number_held : LeaseTrouble::range_full,
                    describe_holder(obstacle.record));
            case LeaseObstacle::Kind::unreadable_guard:
                return host_.publish(LeaseTrouble::store_down,
                                     "This version cannot read the store's record \"guard\".");
        }
    }

    void release() {
        client_.resign();
        const WaitLimit limit{steady_ms() + kReleaseWithinMs, [] { return false; }};
        for (LeaseRequest request = client_.next(read_time());
             request.kind == LeaseRequest::Kind::swap; request = client_.next(read_time())) {
            if (!perform(request, kReleaseWithinMs, limit)) {
                ereport(LOG,
                        errmsg("snowflake: could not release worker number %d, whose lease will "
                               "run out instead",
                               request.desired.key),
                        errdetail("%s", store_trouble()));
                break;
            }
        }
        store_disconnect();
    }

    const LeaseHost& host_;
    LeaseSetup setup_{};
    LeaseClient client_;
    bool active_ = false;
};

}  // namespace

extern "C" PGDLLEXPORT void snowflake_lease_run(const LeaseHost& host) {
    uint64_t token = 0;
    if (!pg_strong_random(&token, sizeof token)) {
        ereport(FATAL, errcode(ERRCODE_INTERNAL_ERROR), errmsg("could not draw a lease token"));
    }
    Worker(host, token).run();
}

extern "C" PGDLLEXPORT LeaseTrouble snowflake_lease_read(const LeaseSetup& setup, StoreView& view,
                                                         const char*& error) {
    if (const char* url_error = store_configure(setup)) {
        error = url_trouble(url_error);
        return LeaseTrouble::bad_settings;
    }
    const auto cancelled = [] { return QueryCancelPending != 0 || ProcDiePending != 0; };
    const bool answered = store_exchange({.kind = LeaseRequest::Kind::scan}, kReadEachMs,
                                         {steady_ms() + kReadWithinMs, cancelled});
    store_disconnect();
    SetLatch(MyLatch);  // the wait may have swallowed a wake-up that was meant for the caller
    if (!answered) {
        error = store_trouble();
        return LeaseTrouble::store_down;
    }
    view = store_result().view();
    return LeaseTrouble::none;
}

}  // namespace snowflake
