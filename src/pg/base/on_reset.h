#pragma once

#include "pg/base/server.h"

namespace snowflake {

// Calls `action` once, when `memory` is next reset or deleted.
inline void on_reset(MemoryContext memory, MemoryContextCallbackFunction action,
                     void* argument = nullptr) {
    auto* callback = static_cast<MemoryContextCallback*>(
        MemoryContextAllocZero(memory, sizeof(MemoryContextCallback)));
    *callback = {action, argument};
    MemoryContextRegisterResetCallback(memory, callback);
}

}  // namespace snowflake
