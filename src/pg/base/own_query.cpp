#include "pg/base/own_query.h"

#include "pg/base/extension.h"

namespace snowflake {

// An error needs no care: aborting restores the role and the snapshots.
void begin_own_query(const char* extension, const char* sql,
                     std::initializer_list<Argument> arguments) {
    auto* types = static_cast<Oid*>(palloc(arguments.size() * sizeof(Oid)));
    auto* values = static_cast<Datum*>(palloc(arguments.size() * sizeof(Datum)));
    int count = 0;
    for (const Argument& argument : arguments) {
        types[count] = argument.type;
        values[count++] = argument.value;
    }
    Oid caller = InvalidOid;
    int context = 0;
    GetUserIdAndSecContext(&caller, &context);
    if (extension != nullptr)
        SetUserIdAndSecContext(extension_owner(extension), context | SECURITY_LOCAL_USERID_CHANGE);
    PushActiveSnapshot(IsInParallelMode() ? GetActiveSnapshot() : GetLatestSnapshot());
    SPI_connect();
    SPI_execute_with_args(sql, count, types, values, nullptr, true, 0);
    PopActiveSnapshot();
    SetUserIdAndSecContext(caller, context);
}

}  // namespace snowflake
