#include "pg/generator/scripts.h"

#include "pg/base/extension.h"
#include "pg/generator/mark.h"
#include "pg/generator/spare_mark.h"

namespace snowflake {
namespace {

// An earlier release's catalog has no spare mark, so pg_upgrade brings only last_value. This makes
// the copy from it before any script can run. pg_upgrade's own connection has loaded the library
// by then, to create the functions.
void copy_upgraded_mark(XactEvent event, void*) {
    if (event != XACT_EVENT_PRE_COMMIT || !OidIsValid(MyDatabaseId)) return;
    const Oid sequence = find_mark_sequence();
    if (sequence == InvalidOid || find_spare_mark() != InvalidOid) return;
    Relation relation = relation_open(sequence, RowExclusiveLock);
    // The setval comes after every table, so by then a missing spare is one that will not come.
    if (is_called(relation)) store_mark(relation, 0, MarkDirection::kUpOnly);
    relation_close(relation, RowExclusiveLock);
}

}  // namespace

void scripts_init() {
    if (IsBinaryUpgrade) RegisterXactCallback(copy_upgraded_mark, nullptr);
}

// Until it commits, ALTER SEQUENCE would hold up the mark and lastval(), and deadlock with an
// insert that has drawn from a sequence which the script reaches later. No option is of any use on
// our sequences. An event trigger cannot skip its statement, so this turns it into one that
// PostgreSQL skips. A hook could, but the script's connection may not have loaded the library.
SNOWFLAKE_FUNCTION(snowflake_hide_sequences) {
    if (!CALLED_AS_EVENT_TRIGGER(fcinfo)) PG_RETURN_VOID();
    Node* statement = reinterpret_cast<EventTriggerData*>(fcinfo->context)->parsetree;
    if (!IsA(statement, AlterSeqStmt)) PG_RETURN_VOID();
    auto* alter = castNode(AlterSeqStmt, statement);
    const Oid sequence = RangeVarGetRelid(alter->sequence, NoLock, true);
    if (!is_in_extension(RelationRelationId, sequence)) PG_RETURN_VOID();
    ereport(NOTICE,
            errmsg(R"(snowflake hides its sequence "%s" from ALTER SEQUENCE)",
                   alter->sequence->relname),
            errdetail("IDs do not depend on its value or its options."));
    alter->sequence->schemaname = const_cast<char*>("pg_catalog");  // which has no sequences
    alter->missing_ok = true;
    PG_RETURN_VOID();
}

}  // namespace snowflake
