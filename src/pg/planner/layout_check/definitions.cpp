// Refuses a new definition with a forgotten layout. In a restore it only warns.
//
// pg_depend lists the definitions that call a function, and its rows tell which command made them.
// So this can look after the fact, which it must when the definition is what loads the library.
#include "pg/planner/layout_check/definitions.h"

#include "pg/base/catalog.h"
#include "pg/base/catalog_rows.h"
#include "pg/columns/callers.h"
#include "pg/planner/layout_check/bare_calls.h"
#include "pg/planner/layout_check/forgotten.h"
#include "pg/planner/layout_check/old_times.h"
#include "pg/planner/layout_check/statements.h"
#include "pg/types/layout_type.h"

namespace snowflake {
namespace {

// Where a kind of definition keeps its table and its expressions.
struct Store {
    Oid catalog;
    Oid index;  // on the definition's OID, which is the catalog's first column
    AttrNumber table;
    AttrNumber expressions[2];
};

constexpr Store kStores[] = {
    {IndexRelationId,
     IndexRelidIndexId,
     Anum_pg_index_indrelid,
     {Anum_pg_index_indexprs, Anum_pg_index_indpred}},
    {PartitionedRelationId,
     PartitionedRelidIndexId,
     Anum_pg_partitioned_table_partrelid,
     {Anum_pg_partitioned_table_partexprs}},
    {AttrDefaultRelationId,
     AttrDefaultOidIndexId,
     Anum_pg_attrdef_adrelid,
     {Anum_pg_attrdef_adbin}},
    {ConstraintRelationId,
     ConstraintOidIndexId,
     Anum_pg_constraint_conrelid,
     {Anum_pg_constraint_conbin}},
    {PolicyRelationId,
     PolicyOidIndexId,
     Anum_pg_policy_polrelid,
     {Anum_pg_policy_polqual, Anum_pg_policy_polwithcheck}},
    {RewriteRelationId, RewriteOidIndexId, Anum_pg_rewrite_ev_class, {Anum_pg_rewrite_ev_action}},
    {TriggerRelationId, TriggerOidIndexId, Anum_pg_trigger_tgrelid, {Anum_pg_trigger_tgqual}},
    {StatisticExtRelationId,
     StatisticExtOidIndexId,
     Anum_pg_statistic_ext_stxrelid,
     {Anum_pg_statistic_ext_stxexprs}},
};

ProcessUtility_hook_type next_utility_hook = nullptr;
CommandId unchecked_from = FirstCommandId;  // in this transaction
// The text of the statements whose definitions are yet to be checked, in lower case.
const char* unchecked_text = nullptr;

const char* lower_case(const char* text, size_t length) {
    return downcase_identifier(text, static_cast<int>(length), false, false);
}

void await_check(const char* text, size_t length) {
    MemoryContext context = MemoryContextSwitchTo(TopTransactionContext);
    unchecked_text = psprintf("%s %s", unchecked_text != nullptr ? unchecked_text : "",
                              lower_case(text, length));
    MemoryContextSwitchTo(context);
}

// A statement that does not name the function has only copied or rebuilt a stored definition, as
// for a new partition. snowflake_nextval() belongs in defaults, where it gives a column its layout.
bool is_called_by_name(Oid function) {
    const char* name = get_func_name(function);
    return name != nullptr && function != catalog().nextval[0] &&
           strstr(unchecked_text, lower_case(name, strlen(name))) != nullptr &&
           (may_be_bare(function) || decodes_time(function) || is_sql_function(function));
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
        for (const AttrNumber column : store.expressions) {
            if (column == InvalidAttrNumber) continue;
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
    if (unchecked_text == nullptr || IsInParallelMode() ||
        !TransactionIdIsValid(GetTopTransactionIdIfAny())) {
        return;
    }
    CommandCounterIncrement();
    load_catalog();
    List* callers = OidIsValid(catalog().schema) ? callers_of(is_called_by_name) : NIL;
    const CommandId first = unchecked_from;
    unchecked_from = GetCurrentCommandId(false);
    unchecked_text = nullptr;
    for (HeapTuple row : Each<HeapTupleData>{callers}) {
        if (!TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(row->t_data)) ||
            HeapTupleHeaderGetCmin(row->t_data) < first) {
            continue;
        }
        check_definition(fields<FormData_pg_depend>(row));
    }
}

// Most partitions only repeat what their parent defines, and there may be thousands of them.
bool may_define(Node* statement) {
    if (const auto* create = NODE_AS(CreateStmt, statement)) {
        return create->partbound == nullptr || create->tableElts != NIL ||
               create->partspec != nullptr;
    }
    return IsA(statement, AlterTableStmt) || IsA(statement, IndexStmt) ||
           IsA(statement, CreateTableAsStmt) || IsA(statement, ViewStmt) ||
           IsA(statement, CreatePolicyStmt) || IsA(statement, AlterPolicyStmt) ||
           IsA(statement, CreateForeignTableStmt) || IsA(statement, CreateSchemaStmt) ||
           IsA(statement, CreateTrigStmt) || IsA(statement, RuleStmt) ||
           IsA(statement, CreateStatsStmt) || IsA(statement, CreateDomainStmt) ||
           IsA(statement, AlterDomainStmt);
}

void on_utility(PlannedStmt* planned, const char* sql, bool read_only,
                ProcessUtilityContext context, ParamListInfo parameters,
                QueryEnvironment* environment, DestReceiver* receiver,
                QueryCompletion* completion) {
    const bool is_whole = context != PROCESS_UTILITY_SUBCOMMAND;
    const bool defines = is_whole && may_define(planned->utilityStmt);
    if (is_whole) check_statement(planned->utilityStmt);
    if (defines) {
        const char* text = sql + Max(planned->stmt_location, 0);
        await_check(text, planned->stmt_len > 0 ? planned->stmt_len : strlen(text));
    }
    const auto run = next_utility_hook != nullptr ? next_utility_hook : standard_ProcessUtility;
    run(planned, sql, read_only, context, parameters, environment, receiver, completion);
    if (defines) check_new_definitions();
}

// For definitions that the end of a statement has not found: the statement has loaded the library
// and no event trigger has fired, or it commits as it goes, as CREATE INDEX CONCURRENTLY does.
void on_transaction(XactEvent event, void*) {
    if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
        return check_new_definitions();
    unchecked_from = FirstCommandId;
    unchecked_text = nullptr;
    missed_statement = false;
}

}  // namespace

SNOWFLAKE_FUNCTION(snowflake_check_definitions) {
    check_new_definitions();
    PG_RETURN_VOID();
}

void definitions_init() {
    // A connection's first insert has defined nothing, and should not pay for looking.
    missed_statement = IsTransactionState() && ActivePortal != nullptr;
    if (IsTransactionState() && debug_query_string != nullptr && MyBackendType == B_BACKEND &&
        ((ActivePortal != nullptr && ActivePortal->commandTag != CMDTAG_INSERT) ||
         TransactionIdIsValid(GetTopTransactionIdIfAny()))) {
        const char* inner =
            GetErrorContextStack();  // has the statements that functions are running
        if (inner != nullptr) await_check(inner, strlen(inner));
        await_check(debug_query_string, strlen(debug_query_string));
    }
    constant_call_hook = [](const FuncExpr* call, int64_t id) {
        note_result(call, id);
        check_loading_statement();
    };
    next_utility_hook = ProcessUtility_hook;
    ProcessUtility_hook = on_utility;
    RegisterXactCallback(on_transaction, nullptr);
}

}  // namespace snowflake
