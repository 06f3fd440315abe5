// Statements that reach all of a table's rows: no trigger, rule or row-level security is in the
// way.
//
// An owner can switch all three off with ALTER TABLE, but only for every session at once, or under
// a lock that stops the application. These functions do it for one statement. They grant nothing
// new, because they refuse any table that the caller does not own.
//
// Nor do they lend the caller's rights to a table's owner. A statement is planned, and its
// privileges are checked, with users' functions guarded. A write, which evaluates checks and index
// expressions, then runs wholly as the owner of its target.
#include "pg/migrate/all_rows.h"

namespace {

using snowflake::owner_of;
using snowflake::require_owner;
using snowflake::with_forced_security_lifted;

// Requires the caller to own each relation, and adds it to the List* at `context`.
bool collect_relations(Node* node, void* context) {
    const auto walker = snowflake::as_walker(collect_relations);
    if (node == nullptr) return false;
    if (IsA(node, RangeTblEntry)) {
        const RangeTblEntry* entry = castNode(RangeTblEntry, node);
        if (entry->rtekind != RTE_RELATION) return false;
        require_owner(entry->relid);
        auto* relations = static_cast<List**>(context);
        *relations = list_append_unique_oid(*relations, entry->relid);
        return false;
    }
    if (IsA(node, Query))
        return query_tree_walker(castNode(Query, node), walker, context, QTW_EXAMINE_RTES_BEFORE);
    return expression_tree_walker(node, walker, context);
}

List* owners_of(const List* relations) {
    List* owners = NIL;
    for (int i = 0; i < list_length(relations); i++)
        owners = list_append_unique_oid(owners, owner_of(list_nth_oid(relations, i)));
    return owners;
}

// Policies and rules are both applied by the rewriter, which runs no user's code. So nothing else
// ever sees the two changes of state made here.
List* rewrite_without_rules_or_policies(Query* query) {
    List* volatile queries = NIL;
    const int role = SessionReplicationRole;
    SessionReplicationRole = SESSION_REPLICATION_ROLE_REPLICA;
    PG_TRY();
    {
        with_forced_security_lifted([&] { queries = QueryRewrite(query); });
    }
    PG_FINALLY();
    { SessionReplicationRole = role; }
    PG_END_TRY();
    return queries;
}

[[noreturn]] void refuse_statement() {
    ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
            errmsg("expected one plain SELECT, INSERT or UPDATE"),
            errdetail("RETURNING, writes in WITH and rules that fire on replicas are refused."));
    pg_unreachable();
}

Query* prepare_query(const char* sql, Oid argument_type) {
    List* parsed = pg_parse_query(sql);
    if (list_length(parsed) != 1) refuse_statement();
    Query* query = snowflake::analyze_statement(linitial_node(RawStmt, parsed), sql, &argument_type,
                                                OidIsValid(argument_type) ? 1 : 0);
    const CmdType command = query->commandType;
    if (command != CMD_SELECT && command != CMD_INSERT && command != CMD_UPDATE) refuse_statement();
    if (query->hasModifyingCTE || query->returningList != NIL) refuse_statement();

    List* queries = rewrite_without_rules_or_policies(query);
    if (list_length(queries) != 1) refuse_statement();
    query = linitial_node(Query, queries);
    if (query->querySource != QSRC_ORIGINAL) refuse_statement();
    return query;
}

// The descriptor is this statement's own copy. Triggers that enforce keys stay on, and so does the
// log of a copy. PostgreSQL 14 marks a user's trigger as internal on a partition.
void disable_user_triggers(TriggerDesc* triggers) {
    if (triggers == nullptr) return;
    for (int i = 0; i < triggers->numtriggers; i++) {
        Trigger& trigger = triggers->triggers[i];
        const bool is_internal = trigger.tgisinternal && !trigger.tgisclone;
        if (!is_internal && RI_FKey_trigger_type(trigger.tgfoid) == RI_TRIGGER_NONE &&
            trigger.tgfoid != F_UNIQUE_KEY_RECHECK)
            trigger.tgenabled = TRIGGER_DISABLED;
    }
    triggers->trig_update_before_row = false;  // or each row is locked for their sake
}

// Old rows may break a NOT VALID check, and must be updated all the same. The executor compiles
// the checks only if nobody has, and takes a missing one as true.
void skip_unvalidated_checks(ResultRelInfo* target, EState* state) {
    const TupleConstr* constraints = RelationGetDescr(target->ri_RelationDesc)->constr;
    if (constraints == nullptr || constraints->num_check == 0) return;
    auto** checks = static_cast<ExprState**>(
        MemoryContextAllocZero(state->es_query_cxt, constraints->num_check * sizeof(ExprState*)));
    for (int i = 0; i < constraints->num_check; i++) {
        if (!constraints->check[i].ccvalid) continue;
        auto* check = static_cast<Node*>(stringToNode(constraints->check[i].ccbin));
        check = snowflake::expand_virtual_columns(check, target->ri_RelationDesc);
        checks[i] = ExecPrepareExpr(reinterpret_cast<Expr*>(check), state);
    }
    snowflake::compiled_checks(target) = checks;
}

void run_write(QueryDesc* run, Oid owner) {
    const snowflake::Each<ResultRelInfo> targets{run->estate->es_opened_result_relations};
    for (const ResultRelInfo* target : targets)
        require_owner(RelationGetRelid(target->ri_RelationDesc));
    snowflake::as_owner(owner, [&] {
        for (ResultRelInfo* target : targets) {
            disable_user_triggers(target->ri_TrigDesc);
            skip_unvalidated_checks(target, run->estate);
        }
        snowflake::run_to_end(run);
    });
}

// Gives a SELECT's rows, or else one row with the number of rows written.
void describe_result(const QueryDesc* run, ReturnSetInfo* result) {
    MemoryContext caller = MemoryContextSwitchTo(result->econtext->ecxt_per_query_memory);
    if (run->operation == CMD_SELECT) {
        result->setDesc = CreateTupleDescCopy(run->tupDesc);
    } else {
        result->setDesc = CreateTemplateTupleDesc(1);
        TupleDescInitEntry(result->setDesc, 1, "rows", INT8OID, -1, 0);
        Datum rows = Int64GetDatum(static_cast<int64>(run->estate->es_processed));
        bool is_null = false;
        tuplestore_putvalues(result->setResult, result->setDesc, &rows, &is_null);
    }
    MemoryContextSwitchTo(caller);
}

DestReceiver* open_result(ReturnSetInfo* result) {
    MemoryContext memory = snowflake::begin_set(result);
    DestReceiver* receiver = CreateDestReceiver(DestTuplestore);
    SetTuplestoreDestReceiverParams(receiver, result->setResult, memory, true, nullptr, nullptr);
    return receiver;
}

// Deferred triggers cannot be queued in a restricted operation, so ExecutorFinish is outside it.
void run_query(Query* query, const char* sql, const List* owners, ReturnSetInfo* result) {
    DestReceiver* receiver = open_result(result);
    // A parallel worker has no guard, and would run an owner's function as the caller.
    const int options = snowflake::is_guarding() ? 0 : CURSOR_OPT_PARALLEL_OK;
    PlannedStmt* plan = pg_plan_query(query, sql, options, nullptr);
    CommandCounterIncrement();
    PushCopiedSnapshot(GetTransactionSnapshot());
    UpdateActiveSnapshotCommandId();
    QueryDesc* run = CreateQueryDesc(plan, sql, GetActiveSnapshot(), InvalidSnapshot, receiver,
                                     nullptr, nullptr, 0);
    ExecutorStart(run, 0);
    if (run->operation == CMD_SELECT)
        snowflake::run_to_end(run);
    else
        run_write(run, linitial_oid(owners));
    describe_result(run, result);
    ExecutorFinish(run);
    ExecutorEnd(run);
    FreeQueryDesc(run);
    PopActiveSnapshot();
    CommandCounterIncrement();
}

}  // namespace

Oid snowflake::referenced_table(Oid constraint) {
    HeapTuple row = SearchSysCache1(CONSTROID, ObjectIdGetDatum(constraint));
    if (!HeapTupleIsValid(row)) return InvalidOid;
    const Oid table = reinterpret_cast<Form_pg_constraint>(GETSTRUCT(row))->confrelid;
    ReleaseSysCache(row);
    return table;
}

MemoryContext snowflake::begin_set(ReturnSetInfo* result) {
    if (result == nullptr || !IsA(result, ReturnSetInfo) ||
        (result->allowedModes & SFRM_Materialize) == 0)
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("set-valued function called in context that cannot accept a set"));
    MemoryContext memory = result->econtext->ecxt_per_query_memory;
    MemoryContext caller = MemoryContextSwitchTo(memory);
    result->returnMode = SFRM_Materialize;
    result->setResult = tuplestore_begin_heap(true, false, work_mem);
    MemoryContextSwitchTo(caller);
    return memory;
}

snowflake::OwnQuery snowflake::prepare_on_all_rows(const char* sql, Oid argument_type) {
    Query* query = prepare_query(sql, argument_type);
    List* relations = NIL;
    if (query->resultRelation != 0)
        relations = list_make1_oid(rt_fetch(query->resultRelation, query->rtable)->relid);
    collect_relations(reinterpret_cast<Node*>(query), &relations);
    return {query, relations};
}

SNOWFLAKE_FUNCTION(snowflake_run_unseen) {
    const char* sql = text_to_cstring(PG_GETARG_TEXT_PP(0));
    auto* result = reinterpret_cast<ReturnSetInfo*>(fcinfo->resultinfo);
    const snowflake::OwnQuery own = snowflake::prepare_on_all_rows(sql);
    List* owners = owners_of(own.relations);
    snowflake::guarded(owners, [&] { run_query(own.query, sql, owners, result); });
    return 0;
}

// ALTER TABLE ... VALIDATE CONSTRAINT. Under forced row-level security the plain statement misses
// hidden children, and takes hidden parents for absent.
SNOWFLAKE_FUNCTION(snowflake_validate_unseen) {
    const Oid relation = PG_GETARG_OID(0);
    require_owner(relation);
    const char* constraint = NameStr(*PG_GETARG_NAME(1));
    const Oid parent =
        snowflake::referenced_table(get_relation_constraint_oid(relation, constraint, false));
    const char* sql =
        psprintf("ALTER TABLE %s VALIDATE CONSTRAINT %s",
                 quote_qualified_identifier(get_namespace_name(get_rel_namespace(relation)),
                                            get_rel_name(relation)),
                 quote_identifier(constraint));
    SPI_connect();
    const auto validate = [sql] { SPI_execute(sql, false, 0); };
    if (parent == InvalidOid) {
        snowflake::as_owner(owner_of(relation), validate);
    } else {
        List* owners = list_make1_oid(owner_of(relation));
        if (snowflake::owns_relation(parent)) owners = lappend_oid(owners, owner_of(parent));
        snowflake::guarded(owners, [&] { with_forced_security_lifted(validate); });
    }
    SPI_finish();
    PG_RETURN_VOID();
}
