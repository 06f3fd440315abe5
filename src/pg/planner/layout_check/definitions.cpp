// Refuses a new definition with a forgotten layout. In a restore it only warns.
//
// pg_depend lists the definitions that call a function, and its rows tell which command made them.
// So this can look after the fact, which it must when the definition is what loads the library.
#include <utility>

#include "pg/planner/layout_check/definitions.h"

#include "pg/base/catalog.h"
#include "pg/base/catalog_rows.h"
#include "pg/base/citus.h"
#include "pg/columns/callers.h"
#include "pg/planner/layout_check/bare_calls.h"
#include "pg/planner/layout_check/forgotten.h"
#include "pg/planner/layout_check/old_times.h"
#include "pg/planner/layout_check/statements.h"
#include "pg/types/layout_type.h"

namespace snowflake {
namespace {

// The catalog of a kind of definition.
struct Store {
    Oid catalog;
    Oid index;  // on the definition's OID, which is the catalog's first column
    AttrNumber table;
};

constexpr Store kStores[] = {
    {IndexRelationId, IndexRelidIndexId, Anum_pg_index_indrelid},
    {PartitionedRelationId, PartitionedRelidIndexId, Anum_pg_partitioned_table_partrelid},
    {AttrDefaultRelationId, AttrDefaultOidIndexId, Anum_pg_attrdef_adrelid},
    {ConstraintRelationId, ConstraintOidIndexId, Anum_pg_constraint_conrelid},
    {PolicyRelationId, PolicyOidIndexId, Anum_pg_policy_polrelid},
    {RewriteRelationId, RewriteOidIndexId, Anum_pg_rewrite_ev_class},
    {TriggerRelationId, TriggerOidIndexId, Anum_pg_trigger_tgrelid},
};

ProcessUtility_hook_type next_utility_hook = nullptr;
CommandId unchecked_from = FirstCommandId;  // in this transaction
List* unchecked_functions = NIL;            // that statements have named since

// Only the callers of a function that a statement names are new. Any others are copied or rebuilt,
// as for a new partition. snowflake_nextval() belongs in defaults, where it gives a column its
// layout.
void await_check(std::string_view text) {
    List* named = functions_named_in(text);
    for (int i = 0; i < list_length(named); ++i) {
        const Oid function = list_nth_oid(named, i);
        load_catalog();
        if (function == catalog().nextval[0] || !OidIsValid(catalog().schema)) continue;
        if (!may_be_bare(function) && !decodes_time(function) && !is_sql_function(function))
            continue;
        MemoryContext context = MemoryContextSwitchTo(TopTransactionContext);
        unchecked_functions = list_append_unique_oid(unchecked_functions, function);
        MemoryContextSwitchTo(context);
    }
}

void check_expression(Oid table, AttrNumber column, Node* expression) {
    HeapTuple row = SearchSysCacheCopyAttNum(table, column);
    const char generated = row != nullptr ? fields<FormData_pg_attribute>(row).attgenerated : '\0';
    const Mistake* mistake = find_mistake(table, 0, expression, true);
    if (mistake != nullptr && mistake->function != catalog().nextval[0]) {
        if (!is_restoring()) report_mistake(ERROR, mistake);
        // A restore makes last the foreign keys by which a column may be traced.
        if (OidIsValid(mistake->table)) report_mistake(WARNING, mistake);
    }
    if (generated == ATTRIBUTE_GENERATED_STORED) refuse_old_times(table, expression);
}

void check_stored(const Store& store, Oid object) {
    for (HeapTuple row : Each<HeapTupleData>{rows_about(object, store.catalog, store.index, 1)}) {
        Relation relation = table_open(store.catalog, AccessShareLock);
        bool is_null = false;
        const Oid table =
            DatumGetObjectId(heap_getattr(row, store.table, relation->rd_att, &is_null));
        const bool is_default = store.catalog == AttrDefaultRelationId;
        for (int column = 1; column <= relation->rd_att->natts; ++column) {
            if (attnumTypeId(relation, column) != PG_NODE_TREEOID) continue;
            const Datum tree = heap_getattr(row, column, relation->rd_att, &is_null);
            if (is_null) continue;
            check_expression(table,
                             is_default ? fields<FormData_pg_attrdef>(row).adnum : AttrNumber{0},
                             as_node(stringToNode(TextDatumGetCString(tree))));
        }
        table_close(relation, AccessShareLock);
    }
}

void check_definition(const FormData_pg_depend& caller) {
    // PostgreSQL 14 records what a generated column calls against the column itself.
    if (caller.classid == RelationRelationId && caller.objsubid != 0) {
        Relation table = relation_open(caller.objid, AccessShareLock);
        check_expression(caller.objid, static_cast<AttrNumber>(caller.objsubid),
                         build_column_default(table, caller.objsubid));
        return relation_close(table, AccessShareLock);
    }
    for (const Store& store : kStores) {
        const bool is_relation =
            store.catalog == IndexRelationId || store.catalog == PartitionedRelationId;
        if (caller.classid == (is_relation ? RelationRelationId : store.catalog))
            check_stored(store, caller.objid);
    }
}

void check_new_definitions() {
    if (IsInParallelMode()) return;
    List* functions = std::exchange(unchecked_functions, NIL);
    Oid unseen_call = std::exchange(loading, {}).unseen_call;
    // Citus is copying what the coordinator has accepted, perhaps before the foreign keys.
    if ((functions != NIL || OidIsValid(unseen_call)) && serves_other_node()) return;
    if (functions != NIL) {
        CommandCounterIncrement();
        load_catalog();
    }
    for (int i = 0; i < list_length(functions); ++i) {
        for (HeapTuple row :
             Each<HeapTupleData>{dependants_of(ProcedureRelationId, list_nth_oid(functions, i))}) {
            if (!TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(row->t_data)) ||
                HeapTupleHeaderGetCmin(row->t_data) < unchecked_from) {
                continue;
            }
            check_definition(fields<FormData_pg_depend>(row));
            unseen_call = InvalidOid;
        }
    }
    report_mistake(ERROR, untraced_mistake(unseen_call));
}

// Citus's functions make a table again with its foreign keys last, so their work waits for the
// commit.
void check_after_statement() {
    const bool is_in_query = ActivePortal != nullptr && ActivePortal->commandTag == CMDTAG_SELECT;
    if (!is_in_query || !has_citus()) check_new_definitions();
}

// Most partitions only repeat what their parent defines, whatever their bounds call.
bool may_define(Node* statement) {
    const auto* create = NODE_AS(CreateStmt, statement);
    if (IsA(statement, CreateFunctionStmt)) return false;
    if (create == nullptr) return GetCommandLogLevel(statement) == LOGSTMT_DDL;
    return create->partbound == nullptr || create->tableElts != NIL || create->partspec != nullptr;
}

void on_utility(PlannedStmt* planned, const char* sql, bool read_only,
                ProcessUtilityContext context, ParamListInfo parameters,
                QueryEnvironment* environment, DestReceiver* receiver,
                QueryCompletion* completion) {
    const bool is_whole = context != PROCESS_UTILITY_SUBCOMMAND;
    const bool defines = is_whole && may_define(planned->utilityStmt);
    loading.is_in_function &= !is_whole;
    if (is_whole) check_statement(planned->utilityStmt);
    if (defines && sql != nullptr) {
        if (unchecked_functions == NIL) unchecked_from = GetCurrentCommandId(false);
        const char* text = sql + Max(planned->stmt_location, 0);
        await_check({text, planned->stmt_len > 0 ? planned->stmt_len : strlen(text)});
    }
    const auto run = next_utility_hook != nullptr ? next_utility_hook : standard_ProcessUtility;
    run(planned, sql, read_only, context, parameters, environment, receiver, completion);
    if (defines) check_after_statement();
}

// For definitions that the end of a statement has not found: the statement has loaded the library
// and no event trigger has fired, or it commits as it goes, as CREATE INDEX CONCURRENTLY does.
void on_transaction(XactEvent event, void*) {
    if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
        return check_new_definitions();
    unchecked_from = FirstCommandId;
    unchecked_functions = NIL;
    loading = {};
}

}  // namespace

SNOWFLAKE_FUNCTION(snowflake_check_definitions) {
    check_after_statement();
    PG_RETURN_VOID();
}

void definitions_init() {
    const CommandTag command = ActivePortal != nullptr ? ActivePortal->commandTag : CMDTAG_UNKNOWN;
    loading.is_unchecked = command != CMDTAG_UNKNOWN;
    loading.is_in_function =
        error_context_stack != nullptr &&
        (command == CMDTAG_DO || command == CMDTAG_CALL || command == CMDTAG_SELECT);
    // A connection's first insert has defined nothing, and should not pay for looking.
    if (IsTransactionState() && debug_query_string != nullptr && MyBackendType == B_BACKEND &&
        ((loading.is_unchecked && command != CMDTAG_INSERT) ||
         TransactionIdIsValid(GetTopTransactionIdIfAny()))) {
        // The context has the statements that functions are running.
        if (const char* inner = GetErrorContextStack()) await_check(inner);
        await_check(debug_query_string);
    }
    constant_call_hook = [](const FuncExpr* call, int64_t id) {
        note_result(call, id);
        check_loading_statement(call);
    };
    next_utility_hook = ProcessUtility_hook;
    ProcessUtility_hook = on_utility;
    RegisterXactCallback(on_transaction, nullptr);
}

}  // namespace snowflake
