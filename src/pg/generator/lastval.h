// Makes PostgreSQL's own lastval() give the last ID, as it would a sequence's value.
#pragma once

#include <cstdint>

#include "pg/base/server.h"

namespace snowflake {

// In the header so that note_id() is inlined.
struct LastId {
    static constexpr int64_t kNone = -1;
    int64_t unclaimed = kNone;  // the last ID, until a nextval() on our sequence follows it
    int watches = 0;            // live expressions that call lastval() or draw from a sequence
};
extern LastId last_id __attribute__((visibility("hidden")));

void lastval_init();

void note_watched_id(FunctionCallInfo fcinfo);

// For each ID that a SQL function returns.
pg_attribute_always_inline static void note_id(FunctionCallInfo fcinfo, int64_t id) {
    last_id.unclaimed = id;
    if (unlikely(last_id.watches != 0)) note_watched_id(fcinfo);
}

// Takes the steps that are due. For when a sequence may be used next.
void settle_lastval();

// For DISCARD.
void forget_lastval();

}  // namespace snowflake
