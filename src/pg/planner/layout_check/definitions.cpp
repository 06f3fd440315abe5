// Warns of a forgotten layout in a definition. It is no error, because a dump can hold one.
//
// pg_depend lists the definitions that call a function, and its rows tell which command made them.
// So this can look after the fact, which it must when the definition is what loads the library.
#include "pg/planner/layout_check/definitions.h"

#include "pg/base/catalog.h"
#include "pg/planner/layout_check/forgotten.h"
#include "pg/planner/layout_check/partition_bounds.h"

namespace snowflake {
namespace {

// Where a kind of definition keeps its table and its expressions.
struct Store {
    Oid catalog;
    Oid index;
    AttrNumber key;
    AttrNumber table;
    AttrNumber expressions[2];
};

constexpr Store kIndexes{IndexRelationId,
                         IndexRelidIndexId,
                         Anum_pg_index_indexrelid,
                         Anum_pg_index_indrelid,
                         {Anum_pg_index_indexprs, Anum_pg_index_indpred}};
constexpr Store kPartitionKeys{PartitionedRelationId,
                               PartitionedRelidIndexId,
                               Anum_pg_partitioned_table_partrelid,
                               Anum_pg_partitioned_table_partrelid,
                               {Anum_pg_partitioned_table_partexprs}};
constexpr Store kOthers[] = {
    {AttrDefaultRelationId,
     AttrDefaultOidIndexId,
     Anum_pg_attrdef_oid,
     Anum_pg_attrdef_adrelid,
     {Anum_pg_attrdef_adbin}},
    {ConstraintRelationId,
     ConstraintOidIndexId,
     Anum_pg_constraint_oid,
     Anum_pg_constraint_conrelid,
     {Anum_pg_constraint_conbin}},
    {PolicyRelationId,
     PolicyOidIndexId,
     Anum_pg_policy_oid,
     Anum_pg_policy_polrelid,
     {Anum_pg_policy_polqual, Anum_pg_policy_polwithcheck}},
    {RewriteRelationId,
     RewriteOidIndexId,
     Anum_pg_rewrite_oid,
     Anum_pg_rewrite_ev_class,
     {Anum_pg_rewrite_ev_action}},
    {TriggerRelationId,
     TriggerOidIndexId,
     Anum_pg_trigger_oid,
     Anum_pg_trigger_tgrelid,
     {Anum_pg_trigger_tgqual}},
};

ProcessUtility_hook_type next_utility_hook = nullptr;
CommandId unchecked_from = FirstCommandId;  // in this transaction
// For definitions that the end of a statement will not find: the statement has loaded the library,
// or it commits as it goes, as CREATE INDEX CONCURRENTLY does.
bool check_at_commit = false;
bool loaded_in_transaction = false;

bool is_filled_view(Oid relation) {
    if (get_rel_relkind(relation) != RELKIND_MATVIEW) return false;
    Relation view = relation_open(relation, AccessShareLock);
    const bool filled = RelationIsPopulated(view);
    relation_close(view, AccessShareLock);
    return filled;
}

void check_expression(Oid table, Node* expression) {
    if (!OidIsValid(table) || expression == nullptr) return;
    RangeTblEntry* entry = makeNode(RangeTblEntry);
    entry->rtekind = RTE_RELATION;
    entry->relid = table;
    Query* query = makeNode(Query);
    query->rtable = list_make2(entry, entry);  // a trigger has OLD and NEW
    query->havingQual = expression;
    if (const Mistake* mistake = find_mistake(query)) report_mistake(WARNING, *mistake);
}

void check_stored(const Store& store, Oid object) {
    Relation relation = table_open(store.catalog, AccessShareLock);
    ScanKeyData key;
    ScanKeyInit(&key, store.key, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(object));
    SysScanDesc scan = systable_beginscan(relation, store.index, true, nullptr, 1, &key);
    Oid table = InvalidOid;
    List* expressions = NIL;
    if (HeapTuple row = systable_getnext(scan)) {
        bool is_null = false;
        table = DatumGetObjectId(heap_getattr(row, store.table, relation->rd_att, &is_null));
        for (const AttrNumber column : store.expressions) {
            if (column == InvalidAttrNumber) continue;
            const Datum tree = heap_getattr(row, column, relation->rd_att, &is_null);
            if (!is_null)
                expressions = lappend(expressions, stringToNode(TextDatumGetCString(tree)));
        }
    }
    systable_endscan(scan);
    table_close(relation, AccessShareLock);
    // A materialized view that was filled got its warning when its query was planned.
    if (store.catalog == RewriteRelationId && is_filled_view(table)) return;
    check_expression(table, as_node(expressions));
}

// PostgreSQL 14 records what a generated column calls against the column itself.
void check_generated_column(Oid table_id, int column) {
    Relation table = relation_open(table_id, AccessShareLock);
    Node* expression = build_column_default(table, column);
    relation_close(table, AccessShareLock);
    check_expression(table_id, expression);
}

void check_definition(const ObjectAddress& object) {
    for (const Store& store : kOthers) {
        if (store.catalog == object.classId) check_stored(store, object.objectId);
    }
    if (object.classId != RelationRelationId) return;
    if (object.objectSubId != 0) return check_generated_column(object.objectId, object.objectSubId);
    if (get_rel_relispartition(object.objectId)) return;  // its parent's warning will do
    check_stored(kIndexes, object.objectId);
    check_stored(kPartitionKeys, object.objectId);
}

void add_new_callers(Relation dependencies, Oid function, List*& callers) {
    ScanKeyData keys[2];
    ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
                ObjectIdGetDatum(ProcedureRelationId));
    ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
                ObjectIdGetDatum(function));
    SysScanDesc scan =
        systable_beginscan(dependencies, DependReferenceIndexId, true, nullptr, 2, keys);
    while (HeapTuple row = systable_getnext(scan)) {
        if (!TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(row->t_data)) ||
            HeapTupleHeaderGetCmin(row->t_data) < unchecked_from) {
            continue;
        }
        const auto* link = reinterpret_cast<Form_pg_depend>(GETSTRUCT(row));
        const ObjectAddress caller{link->classid, link->objid, link->objsubid};
        bool is_listed = false;
        for (const auto* other : Each<ObjectAddress>{callers}) {
            is_listed = is_listed || memcmp(other, &caller, sizeof caller) == 0;
        }
        if (!is_listed) callers = lappend(callers, shallow_copy(&caller));
    }
    systable_endscan(scan);
}

bool may_have_defined() {
    return TransactionIdIsValid(GetTopTransactionIdIfAny()) && !IsInParallelMode();
}

void check_new_definitions() {
    CommandCounterIncrement();
    load_catalog();
    const Catalog& known = catalog();
    if (!OidIsValid(known.schema)) return;
    List* callers = NIL;
    Relation dependencies = table_open(DependRelationId, AccessShareLock);
    for (const Oid function : {known.timestamp[0], known.worker, known.sequence, known.parts,
                               known.json, known.min_id[0], known.max_id[0], known.compose}) {
        add_new_callers(dependencies, function, callers);
    }
    table_close(dependencies, AccessShareLock);
    unchecked_from = GetCurrentCommandId(false);
    for (const auto* caller : Each<ObjectAddress>{callers}) check_definition(*caller);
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
           IsA(statement, CreateTrigStmt);
}

bool is_concurrent_index(Node* statement) {
    return IsA(statement, IndexStmt) && castNode(IndexStmt, statement)->concurrent;
}

void on_utility(PlannedStmt* planned, const char* sql, bool read_only,
                ProcessUtilityContext context, ParamListInfo parameters,
                QueryEnvironment* environment, DestReceiver* receiver,
                QueryCompletion* completion) {
    Node* statement = planned->utilityStmt;
    const bool defines = context != PROCESS_UTILITY_SUBCOMMAND && may_define(statement);
    if (is_concurrent_index(statement)) check_at_commit = true;
    if (context != PROCESS_UTILITY_SUBCOMMAND) check_partition_bounds(statement);
    const auto run = next_utility_hook != nullptr ? next_utility_hook : standard_ProcessUtility;
    run(planned, sql, read_only, context, parameters, environment, receiver, completion);
    if (defines && may_have_defined()) check_new_definitions();
}

void on_transaction(XactEvent event, void*) {
    if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE) {
        if (!check_at_commit || MyBackendType != B_BACKEND || !may_have_defined()) return;
        check_new_definitions();
        if (loaded_in_transaction) check_new_partitions();
    } else {
        unchecked_from = FirstCommandId;
        check_at_commit = loaded_in_transaction = false;
    }
}

}  // namespace

void definitions_init() {
    // A connection's first insert has defined nothing, and should not pay for looking.
    const bool may_be_defining =
        ActivePortal != nullptr && ActivePortal->commandTag != CMDTAG_INSERT;
    check_at_commit = IsTransactionState() &&
                      (may_be_defining || TransactionIdIsValid(GetTopTransactionIdIfAny()));
    loaded_in_transaction = check_at_commit;
    next_utility_hook = ProcessUtility_hook;
    ProcessUtility_hook = on_utility;
    RegisterXactCallback(on_transaction, nullptr);
}

}  // namespace snowflake
