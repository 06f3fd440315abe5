#pragma once

#include "pg/base/compat.h"

namespace snowflake {

// Whether an error says that the session cannot go on, and nothing about what was attempted.
inline bool is_interruption(const ErrorData* error) {
    const int category = ERRCODE_TO_CATEGORY(error->sqlerrcode);
    return category == ERRCODE_OPERATOR_INTERVENTION || category == ERRCODE_TRANSACTION_ROLLBACK ||
           category == ERRCODE_INSUFFICIENT_RESOURCES ||
           error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE;
}

// Runs `action` in a subtransaction, and returns its error or null. Unless `keep` and it
// succeeds, that is rolled back, which frees its locks and restores settings and the user. Memory
// stays allocated.
template <typename Action>
ErrorData* attempt(Action action, bool keep = false) {
    MemoryContext memory = CurrentMemoryContext;
    ResourceOwner resources = CurrentResourceOwner;
    ErrorData* volatile error = nullptr;
    BeginInternalSubTransaction(nullptr);
    MemoryContextSwitchTo(memory);
    PG_TRY();
    { action(); }
    PG_CATCH();
    {
        MemoryContextSwitchTo(memory);
        error = CopyErrorData();
        FlushErrorState();
    }
    PG_END_TRY();
    if (keep && error == nullptr)
        ReleaseCurrentSubTransaction();
    else
        RollbackAndReleaseCurrentSubTransaction();
    MemoryContextSwitchTo(memory);
    CurrentResourceOwner = resources;
    if (error != nullptr && is_interruption(error)) ReThrowError(error);
    return error;
}

// As attempt(), and frees what `action` allocates. Returns the error's message or null.
template <typename Action>
const char* attempt_and_free(Action action) {
    MemoryContext scratch =
        AllocSetContextCreate(CurrentMemoryContext, "snowflake attempt", ALLOCSET_DEFAULT_SIZES);
    MemoryContext caller = MemoryContextSwitchTo(scratch);
    const ErrorData* error = attempt(action);
    MemoryContextSwitchTo(caller);
    const char* message = error != nullptr ? pstrdup(error->message) : nullptr;
    MemoryContextDelete(scratch);
    return message;
}

}  // namespace snowflake
