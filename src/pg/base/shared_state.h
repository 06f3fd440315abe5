// The server's shared memory, made on first use so that no preloading is needed.
//
// Locking: one LWLock guards all of it but the atomics. While it is held there is no I/O, no
// heavyweight lock and no waiting.
#pragma once

#include <atomic>
#include <cstdint>

#include "core/generator/claims.h"
#include "core/generator/state.h"
#include "pg/base/server.h"

namespace snowflake {

// A number that one process writes and others read, which needs no locked instruction.
class Gauge {
public:
    int64_t get() const { return value_.load(std::memory_order_relaxed); }
    void set(int64_t value) { value_.store(value, std::memory_order_relaxed); }
    void add(int64_t amount) { set(get() + amount); }

private:
    std::atomic<int64_t> value_{0};
};

struct Counts {
    Gauge issued;
    Gauge tick_waits;
    Gauge clock_waits;

    void add(const Counts& other) {
        issued.add(other.issued.get());
        tick_waits.add(other.tick_waits.get());
        clock_waits.add(other.clock_waits.get());
    }
};

// A cache line of its own, since its backend writes to it for every ID.
struct alignas(64) BackendSlot {
    int pid = 0;  // 0 when free
    Oid role = InvalidOid;
    Oid database = InvalidOid;
    Gauge last_id;
    Counts counts;
};
static_assert(sizeof(BackendSlot) == 64);

struct SharedState {
    GeneratorState generator;
    Claims claims;
    int64_t max_lead_ms = 0;  // as the last backend with current settings had it
    Counts of_ended_backends;
    alignas(64) std::atomic<uint64_t> uuid_position{0};
    alignas(64) std::atomic<uint64_t> ulid_position{0};

    // MaxBackends of them follow this struct.
    BackendSlot* slots() { return reinterpret_cast<BackendSlot*>(this + 1); }
};
static_assert(std::atomic<uint64_t>::is_always_lock_free, "processes share these atomics");

// Attaches on the first call, which must be in a backend or a background worker.
SharedState& shared_state();

SharedState& lock_shared_state(LWLockMode mode = LW_EXCLUSIVE);
void unlock_shared_state();

// This backend's slot, taken on the first call and freed at exit.
BackendSlot& my_slot();

}  // namespace snowflake
