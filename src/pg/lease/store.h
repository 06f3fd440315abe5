// This process's client of the lease store: picks the driver, tries each host, hides secrets.
#pragma once

#include "core/lease/lease.h"
#include "pg/lease/driver.h"
#include "pg/worker_number/lease_host.h"

namespace snowflake {

struct StoreResult {
    StoreView view() const { return {incarnation, {records, record_count}, revision}; }

    NodeName incarnation;
    uint64_t revision = 0;
    LeaseRecord* records = nullptr;
    size_t record_count = 0;
    size_t record_capacity = 0;
    bool swap_stored = false;  // although the exchange failed
    char error[960] = {};      // printable ASCII, without secrets
};

// Chooses the store. Returns null, or what is wrong with the URL or missing from the build.
const char* store_configure(const LeaseSetup& setup);

StoreTrust store_trust();

// Performs a scan or a swap, giving each address timeout_ms, all within `limit`.
// The outcome is in store_result() until the next call.
bool store_exchange(const LeaseRequest& request, int64_t timeout_ms, WaitLimit limit);
const StoreResult& store_result();

// Called before a sleep. Drops the connection, unless it is to be kept.
void store_idle();
void store_disconnect();

}  // namespace snowflake
