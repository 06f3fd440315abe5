// What a migration needs of a Citus cluster, and Citus has no statement for.
#include "pg/base/citus.h"
#include "pg/base/problem.h"
#include "pg/migrate/owner.h"

// Sends any statement to the other nodes, in the same distributed transaction. Citus's routine for
// that has no SQL name, and is for superusers because it names the role to connect as. Here it is
// always the caller, who could send the same with run_command_on_workers().
SNOWFLAKE_FUNCTION(snowflake_run_on_other_nodes) {
    const auto send = snowflake::has_citus()
                          ? reinterpret_cast<PGFunction>(load_external_function(
                                "citus", "execute_command_on_remote_nodes_as_user", false, nullptr))
                          : nullptr;
    if (send == nullptr) {
        snowflake::report({ERRCODE_FEATURE_NOT_SUPPORTED,
                           "cannot change a key on the other nodes of this cluster",
                           "That needs Citus 13.1 or later.",
                           "Update Citus, or call undistribute_table() first."});
    }
    Oid caller = InvalidOid;
    int context = 0;
    GetUserIdAndSecContext(&caller, &context);
    const Datum role = CStringGetTextDatum(GetUserNameFromId(caller, false));
    SetUserIdAndSecContext(BOOTSTRAP_SUPERUSERID, context | SECURITY_LOCAL_USERID_CHANGE);
    DirectFunctionCall2(send, PG_GETARG_DATUM(0), role);
    // It passes a failure on only as a warning, and fails at the next statement.
    DirectFunctionCall2(send, CStringGetTextDatum("SELECT"), role);
    SetUserIdAndSecContext(caller, context);
    PG_RETURN_VOID();
}

// ALTER SEQUENCE ... OWNED BY NONE
SNOWFLAKE_FUNCTION(snowflake_disown_sequence) {
    const Oid sequence = PG_GETARG_OID(0);
    snowflake::require_owner(sequence);
    LockRelationOid(sequence, ShareRowExclusiveLock);
    if (get_rel_relkind(sequence) == RELKIND_SEQUENCE)
        deleteDependencyRecordsForClass(RelationRelationId, sequence, RelationRelationId,
                                        DEPENDENCY_AUTO);
    PG_RETURN_VOID();
}
