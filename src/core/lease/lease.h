// The lease protocol, for one server. README.md has the invariant and the argument.
//
// The client does no I/O and reads no clock. Its caller asks next() what to do, does it, and
// reports with on_reply() or on_failure(). A failed request may still take effect, at any later
// time.
#pragma once

#include "core/lease/record.h"
#include "core/lease/text.h"

#include <cstdint>
#include <optional>
#include <span>

namespace snowflake {

// When a store is taken at its word that it has lost no acknowledged write.
enum class StoreTrust : uint8_t {
    none,       // neither an empty store nor a new incarnation of one
    new_store,  // an empty store, unless this server has known it otherwise
    all,        // always
};

struct LeaseConfig {
    NumberRange range;
    int64_t ttl_ms = 0;
    NodeName name;
    StoreTrust trust = StoreTrust::none;
};

// How far apart clocks may be before a store that loses writes can cost uniqueness.
constexpr int64_t skew_allowance_ms(int64_t ttl_ms) {
    return ttl_ms / 4;
}

struct LeaseTime {
    int64_t wall_ms;    // the clock that dates IDs; it may step
    int64_t steady_ms;  // for intervals
};

// The generator's side of a lease. Both calls are atomic with respect to issuing.
struct LeaseGate {
    void* context;
    // Lets IDs be issued for `number` with times in [from_ms, until_ms).
    void (*open)(void* context, int32_t number, int64_t from_ms, int64_t until_ms);
    // Stops issuing, and returns a time above that of every ID issued.
    int64_t (*close)(void* context);
};

struct LeaseRequest {
    enum class Kind : uint8_t {
        sleep,  // for sleep_ms at most
        scan,   // read every record
        swap,   // store `desired` if its key still holds `expected`
        done,   // after resign(): nothing is left to release
    };
    Kind kind = Kind::sleep;
    int64_t sleep_ms = 0;
    std::optional<LeaseRecord> expected;
    LeaseRecord desired;
};

// Every record after a scan; the guard and the key after a swap. The guard is read after the swap,
// and the incarnation no earlier than the guard.
struct StoreView {
    NodeName incarnation;                  // differs whenever writes may have been lost
    std::span<const LeaseRecord> records;  // by rising key
    uint64_t revision = 0;  // if the store counts its writes: falls only when some were lost

    const LeaseRecord* find(int32_t key) const;
};

// Why the last scan led to no claim.
struct LeaseObstacle {
    enum class Kind : uint8_t {
        none,
        settling,          // leases that the store has forgotten may run for wait_ms more
        range_full,        // `record` is the one that ends first
        unreadable_guard,  // another program, or a later version, wrote it
    };
    Kind kind = Kind::none;
    int64_t wait_ms = 0;
    LeaseRecord record;
};

class LeaseClient {
public:
    // `token` must be fresh randomness. The gate must be closed.
    LeaseClient(const LeaseConfig& config, uint64_t token, LeaseGate gate);

    // A number outside the new range is released. Undoes resign().
    void configure(const LeaseConfig& config);
    // Closes the gate for good; next() then asks for the release, and ends with `done`.
    void resign();

    LeaseRequest next(LeaseTime now);
    // `now` is read after the reply arrived.
    void on_reply(const StoreView& view, LeaseTime now);
    // The swap was stored, but the reads after it failed. If this returns false, that is not
    // enough, and the request has failed.
    bool on_stored(LeaseTime now);
    void on_failure(LeaseTime now);

    // The last record that the store acknowledged, while the gate is open for it.
    const std::optional<LeaseRecord>& lease() const { return lease_; }
    const LeaseObstacle& obstacle() const { return obstacle_; }

private:
    enum class Purpose : uint8_t { scan, guard, claim, renew, release };

    LeaseRequest ask(Purpose purpose, const std::optional<LeaseRecord>& expected,
                     LeaseRecord desired);
    LeaseRequest ask_to_renew(LeaseTime now);
    LeaseRequest ask_to_guard(LeaseTime now);

    bool observe_store(const StoreView& view, LeaseTime now);
    bool observe_guard(const StoreView& view, LeaseTime now);
    void distrust_store(int64_t lease_until_ms);
    int64_t floor_ms(LeaseTime now) const;
    int64_t settle_ms() const;

    void after_scan(const StoreView& view, LeaseTime now);
    void after_claim(const StoreView& view, bool same_guard, LeaseTime now);
    void after_renewal(const StoreView& view, LeaseTime now);
    void after_release(const StoreView& view);
    void plan_claim(int32_t number, const LeaseRecord* old, LeaseTime now);
    void hold(const LeaseRecord& record, LeaseTime now);
    void let_go();
    void pause(int64_t duration_ms, LeaseTime now);
    void pause_up_to(int64_t longest_ms, LeaseTime now);
    uint64_t random();

    LeaseConfig config_;
    LeaseGate gate_;
    uint64_t token_;
    uint64_t serial_ = 0;
    uint64_t random_state_;
    bool resigned_ = false;

    Purpose purpose_ = Purpose::scan;  // of the request under way
    LeaseRecord desired_;              // what it writes
    int64_t resume_steady_ms_ = INT64_MIN;
    int failures_ = 0;  // since the store last answered a swap
    LeaseObstacle obstacle_;

    // The guard as last seen. While it is not sound, replacing it comes before any claim.
    std::optional<LeaseRecord> guard_;
    NodeName incarnation_;
    uint64_t revision_ = 0;
    bool guard_sound_ = false;
    bool guard_known_ = false;  // a guard has been seen: from then on, no store counts as new
    bool guard_due_ = false;
    int64_t guard_seen_steady_ms_ = 0;

    std::optional<LeaseRequest> claim_;  // chosen by a scan, not yet sent
    int conflicts_ = 0;

    std::optional<LeaseRecord> lease_;
    std::optional<LeaseRecord> stored_;  // what the store is thought to hold under our number
    int64_t renew_steady_ms_ = 0;
    std::optional<int64_t> release_until_ms_;  // set while a release of stored_ is owed
};

}  // namespace snowflake
