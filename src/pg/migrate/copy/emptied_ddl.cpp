// Spares a swap the rewriting of emptied tables and the building of their indexes. Either would
// make files and sync them, under the locks, only for the exchange to throw them away.
//
// That leaves a table's indexes unbuilt until the exchange, without which nothing can be committed.
#include <initializer_list>

#include "pg/migrate/copy/emptied_ddl.h"

#include "pg/base/extension.h"
#include "pg/migrate/copy/exchange.h"
#include "pg/migrate/owner.h"

namespace snowflake {
namespace {

// Such a trigger must see every statement, and may read or write the table in the middle of one.
bool has_users_event_trigger() {
    for (const auto event : {EVT_DDLCommandStart, EVT_DDLCommandEnd, EVT_SQLDrop, EVT_TableRewrite})
        for (const auto* trigger : Each<EventTriggerCacheItem>{EventCacheLookup(event)})
            if (get_func_namespace(trigger->fnoid) != internal_schema()) return true;
    return false;
}

Oid lock_own_table(const RangeVar* name) {
    return RangeVarGetRelidExtended(name, AccessExclusiveLock, 0, RangeVarCallbackOwnsRelation,
                                    nullptr);
}

bool is_still_empty(Relation table) {
    return awaits_exchange_unread(RelationGetRelid(table)) && RelationGetNumberOfBlocks(table) == 0;
}

bool has_no_rows_to_convert(Oid id) {
    Relation table = table_open(id, NoLock);
    const bool has_none =
        table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE || is_still_empty(table);
    table_close(table, NoLock);
    return has_none;
}

// The server rewrites nothing if USING is the column itself and has the new type already.
void relabel(Oid table, const AlterTableCmd* command) {
    auto* column = castNode(ColumnDef, command->def);
    Oid type = InvalidOid;
    int32 typmod = -1;
    typenameTypeIdAndMod(nullptr, column->typeName, &type, &typmod);
    column->raw_default = nullptr;
    column->cooked_default = as_node(
        makeVar(1, get_attnum(table, command->name), type, typmod, get_typcollation(type), 0));
}

// As a rewrite does. The value that stands in for a column in older rows would keep its old type.
void clear_missing_values(Oid id) {
    Relation table = table_open(id, NoLock);
    const TupleConstr* constraints = RelationGetDescr(table)->constr;
    if (constraints != nullptr && constraints->missing != nullptr) RelationClearMissing(table);
    table_close(table, NoLock);
}

bool change_types(const RawStmt* parsed, const char* statement) {
    const auto* alter = castNode(AlterTableStmt, parsed->stmt);
    List* changes = NIL;
    for (auto* command : Each<AlterTableCmd>{alter->cmds})
        if (command->subtype == AT_AlterColumnType) changes = lappend(changes, command);
    if (changes == NIL) return false;
    const Oid root = lock_own_table(alter->relation);
    const List* tables = find_all_inheritors(root, AccessExclusiveLock, nullptr);
    for (int i = 0; i < list_length(tables); i++)
        if (!has_no_rows_to_convert(list_nth_oid(tables, i))) return false;
    if (has_users_event_trigger()) return false;
    for (int i = 0; i < list_length(tables); i++) clear_missing_values(list_nth_oid(tables, i));
    CommandCounterIncrement();
    for (const auto* command : Each<AlterTableCmd>{changes}) relabel(root, command);
    run_utility(parsed, statement);
    return true;
}

bool create_index(IndexStmt* definition, const char* statement) {
    const Oid id = lock_own_table(definition->relation);
    Relation table = table_open(id, NoLock);
    const bool is_empty = table->rd_rel->relkind == RELKIND_RELATION && is_still_empty(table);
    table_close(table, NoLock);
    if (!is_empty || definition->concurrent || has_users_event_trigger()) return false;
    define_unbuilt_index(id, transformIndexStmt(id, definition, statement));
    CommandCounterIncrement();
    return true;
}

}  // namespace

bool define_on_emptied(const char* statement) {
    if (!swap_is_under_way()) return false;
    const List* statements = raw_parser(statement, RAW_PARSE_DEFAULT);
    if (list_length(statements) != 1) return false;
    const auto* parsed = linitial_node(RawStmt, statements);
    if (IsA(parsed->stmt, AlterTableStmt)) return change_types(parsed, statement);
    auto* index = NODE_AS(IndexStmt, parsed->stmt);
    return index != nullptr && create_index(index, statement);
}

void run_utility(const RawStmt* parsed, const char* statement) {
    PlannedStmt* planned = makeNode(PlannedStmt);
    planned->commandType = CMD_UTILITY;
    planned->utilityStmt = parsed->stmt;
    planned->stmt_location = parsed->stmt_location;
    planned->stmt_len = parsed->stmt_len;
    ProcessUtility(planned, statement, false, PROCESS_UTILITY_QUERY, nullptr, nullptr,
                   None_Receiver, nullptr);
    CommandCounterIncrement();
}

}  // namespace snowflake
