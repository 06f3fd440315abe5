// Drives the core's generator for this backend.
#pragma once

#include "core/generator/generator.h"
#include "pg/base/problem.h"

namespace snowflake {

void generate_init();

// Sends this backend's next call through the lock, where settings are read afresh.
void forget_windows();

// Fills in a request whose layout is set, from the settings and the worker source.
Problem prepare_request(Request& request, Oid mark_sequence, int32_t worker_argument);

// Sleeps for part of a wait. The caller then reads the clock again, so a corrected clock ends the
// wait early.
void sleep_towards(int64_t ready_at_us, const Clock& now);

// Makes the generator leave `tick` for good. The step's own tick is then the first that it has not
// left, or that has not begun. If that is no later, the step has up to `count` IDs of the present
// instead. `worker` is kUnset for the server's own number.
Step step_for_past(const Layout& layout, int32_t worker, int64_t tick, int64_t count);

}  // namespace snowflake
