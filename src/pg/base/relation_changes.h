// A process has ten places for callbacks on changes of relations. The server takes up to four,
// Citus five, and one too many ends the connection. So all of ours share one.
#pragma once

#include "pg/base/server.h"

namespace snowflake {

// Call it once for each callback.
inline void on_relation_changes(RelcacheCallbackFunction callback) {
    static RelcacheCallbackFunction callbacks[4];
    static size_t count = 0;
    if (count == lengthof(callbacks)) elog(ERROR, "too many callbacks on changes of relations");
    if (count == 0) {
        CacheRegisterRelcacheCallback(
            [](Datum, Oid relation) {
                for (size_t i = 0; i < count; ++i) callbacks[i](0, relation);
            },
            0);
    }
    callbacks[count++] = callback;
}

}  // namespace snowflake
