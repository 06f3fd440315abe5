// What differs among PostgreSQL 14 to 18.
#pragma once

#include "pg/base/nodes.h"

#if PG_VERSION_NUM < 140000
#error "snowflake needs PostgreSQL 14 or later"
#elif PG_VERSION_NUM >= 190000
// Some of 19's changes, such as TupleDescFinalize(), would compile and then fail at run time.
#error "snowflake supports PostgreSQL 14 to 18, and has not been ported to this version"
#endif

namespace snowflake {

// Makes a misspelt snowflake.* setting an error (on 14, a warning when the library loads).
inline void reserve_setting_prefix(const char* prefix) {
#if PG_VERSION_NUM >= 150000
    MarkGUCPrefixReserved(prefix);
#else
    EmitWarningsOnPlaceholders(prefix);
#endif
}

// This process's index among the server's; below MaxBackends for whatever can run SQL.
inline int backend_number() {
#if PG_VERSION_NUM >= 170000
    return MyProcNumber;
#else
    return MyProc->pgprocno;
#endif
}

// A relation's file, as WAL records name it.
inline auto file_of(Relation relation) {
#if PG_VERSION_NUM >= 160000
    return relation->rd_locator;
#else
    return relation->rd_node;
#endif
}

// Whether this transaction has given a relation that it did not create a new file.
inline bool has_uncommitted_file(Relation relation) {
#if PG_VERSION_NUM >= 160000
    const SubTransactionId replaced_in = relation->rd_firstRelfilelocatorSubid;
#else
    const SubTransactionId replaced_in = relation->rd_firstRelfilenodeSubid;
#endif
    return replaced_in != InvalidSubTransactionId && replaced_in != relation->rd_createSubid;
}

// Builds tstzrange(lower, upper, '[)').
inline Datum make_time_range(TimestampTz lower, TimestampTz upper) {
    TypeCacheEntry* type = lookup_type_cache(TSTZRANGEOID, TYPECACHE_RANGE_INFO);
    RangeBound from{TimestampTzGetDatum(lower), false, true, true};
    RangeBound until{TimestampTzGetDatum(upper), false, false, false};
#if PG_VERSION_NUM >= 160000
    return PointerGetDatum(make_range(type, &from, &until, false, nullptr));
#else
    return PointerGetDatum(make_range(type, &from, &until, false));
#endif
}

// Before 16 the server declares a walker as a function of no arguments.
#if PG_VERSION_NUM >= 160000
using Walker = bool (*)(Node*, void*);
#else
using Walker = bool (*)();
#endif

inline Walker as_walker(bool (*walker)(Node*, void*)) {
    return reinterpret_cast<Walker>(reinterpret_cast<void (*)()>(walker));
}

inline auto as_mutator(Node* (*mutator)(Node*, void*)) {
#if PG_VERSION_NUM >= 160000
    return mutator;
#else
    return reinterpret_cast<Node* (*)()>(reinterpret_cast<void (*)()>(mutator));
#endif
}

// Whether any entry of a query's range table, at any level, passes a test.
inline bool any_entry(Query* query, bool (*test)(const RangeTblEntry*)) {
    struct Search {
        bool (*test)(const RangeTblEntry*);

        static bool visit(Node* node, void* search) {
            if (const auto* entry = NODE_AS(RangeTblEntry, node))
                return static_cast<Search*>(search)->test(entry);
            if (auto* inner = NODE_AS(Query, node))
                return query_tree_walker(inner, as_walker(visit), search, QTW_EXAMINE_RTES_BEFORE);
            return expression_tree_walker(node, as_walker(visit), search);
        }
    } search{test};
    return Search::visit(as_node(query), &search);
}

inline bool may_execute(Oid function) {
#if PG_VERSION_NUM >= 160000
    return object_aclcheck(ProcedureRelationId, function, GetUserId(), ACL_EXECUTE) == ACLCHECK_OK;
#else
    return pg_proc_aclcheck(function, GetUserId(), ACL_EXECUTE) == ACLCHECK_OK;
#endif
}

// Before 16, every member of a role may SET ROLE to it.
inline bool may_set_role(Oid role) {
#if PG_VERSION_NUM >= 160000
    return member_can_set_role(GetUserId(), role);
#else
    return is_member_of_role(GetUserId(), role);
#endif
}

inline IndexScanDesc begin_index_scan(Relation table, Relation index, Snapshot snapshot, int keys) {
#if PG_VERSION_NUM >= 180000
    return index_beginscan(table, index, snapshot, nullptr, keys, 0);
#else
    return index_beginscan(table, index, snapshot, keys, 0);
#endif
}

// A RestrictInfo for a clause that follows from `source`, and may be tested wherever that may.
inline RestrictInfo* implied_restriction(PlannerInfo* root, Expr* clause,
                                         const RestrictInfo* source) {
#if PG_VERSION_NUM >= 160000
    return make_restrictinfo(root, clause, source->is_pushed_down, source->has_clone,
                             source->is_clone, false, source->security_level,
                             source->required_relids, source->incompatible_relids,
                             source->outer_relids);
#else
    return make_restrictinfo(root, clause, source->is_pushed_down, source->outerjoin_delayed, false,
                             source->security_level, source->required_relids, source->outer_relids,
                             source->nullable_relids);
#endif
}

// What the columns of a GROUP BY entry in the range table stand for; NIL for any other entry.
inline List* grouped_expressions([[maybe_unused]] const RangeTblEntry* entry) {
#if PG_VERSION_NUM >= 180000
    return entry->groupexprs;
#else
    return NIL;
#endif
}

// The pairs of columns in a foreign key's row of pg_constraint. Returns how many there are.
inline int foreign_key_columns(HeapTuple constraint, AttrNumber* from, AttrNumber* to) {
    int count = 0;
#if PG_VERSION_NUM >= 150000
    DeconstructFkConstraintRow(constraint, &count, from, to, nullptr, nullptr, nullptr, nullptr,
                               nullptr);
#else
    DeconstructFkConstraintRow(constraint, &count, from, to, nullptr, nullptr, nullptr);
#endif
    return count;
}

// The target lists of a MERGE's actions, as WrittenRows.
struct WrittenRow {
    List* targets;
    List* columns;  // their numbers, once the planner has renumbered an UPDATE's targets
};

inline List* merged_rows([[maybe_unused]] const Query* query) {
    List* rows = NIL;
#if PG_VERSION_NUM >= 150000
    for (const auto* action : Each<MergeAction>{query->mergeActionList}) {
        const WrittenRow row{action->targetList, action->updateColnos};
        rows = lappend(rows, shallow_copy(&row));
    }
#endif
    return rows;
}

// A MERGE's actions and, from 17 on, its copy of the join's condition.
inline List* merge_clauses([[maybe_unused]] const Query* query) {
#if PG_VERSION_NUM >= 170000
    return list_make2(query->mergeActionList, query->mergeJoinCondition);
#elif PG_VERSION_NUM >= 150000
    return query->mergeActionList;
#else
    return NIL;
#endif
}

// The first expression of an equivalence class that is made of one relation's columns and that
// `suits`, or null. Before 18 the members for every partition follow those of their parents.
template <typename Suits>
Expr* find_value(EquivalenceClass* equivalence, const RelOptInfo* rel, Suits suits) {
#if PG_VERSION_NUM >= 180000
    EquivalenceMemberIterator members;
    setup_eclass_member_iterator(&members, equivalence, IS_OTHER_REL(rel) ? rel->relids : nullptr);
    while (const EquivalenceMember* member = eclass_member_iterator_next(&members)) {
#else
    for (const auto* member : Each<EquivalenceMember>{equivalence->ec_members}) {
        if (member->em_is_child && !IS_OTHER_REL(rel)) break;
#endif
        if (bms_equal(member->em_relids, rel->relids) && suits(member->em_expr))
            return member->em_expr;
    }
    return nullptr;
}

inline bool is_descending(const PathKey* key) {
#if PG_VERSION_NUM >= 180000
    return key->pk_cmptype == COMPARE_GT;
#else
    return key->pk_strategy == BTGreaterStrategyNumber;
#endif
}

// Whether a constraint keeps nulls out of a column of a table that is being planned.
inline bool is_not_null([[maybe_unused]] PlannerInfo* root, const RelOptInfo* rel, int column) {
#if PG_VERSION_NUM >= 170000
    return bms_is_member(column, rel->notnullattnums);
#else
    HeapTuple row = SearchSysCacheCopyAttNum(planner_rt_fetch(rel->relid, root)->relid,
                                             static_cast<AttrNumber>(column));
    return row != nullptr && reinterpret_cast<Form_pg_attribute>(GETSTRUCT(row))->attnotnull;
#endif
}

// Whether a B-tree scan stays in order with `= ANY (...)` on a column other than its first.
inline constexpr bool kArrayKeysKeepOrder = PG_VERSION_NUM >= 170000;

// Has a preloaded library's `request` called when shared memory may be asked for.
template <void (*request)()>
void on_shmem_request() {
#if PG_VERSION_NUM >= 150000
    static const shmem_request_hook_type next_hook = shmem_request_hook;
    shmem_request_hook = [] {
        if (next_hook != nullptr) next_hook();
        request();
    };
#else
    request();
#endif
}

// A copy that a setting's check hook may hand to the server; null when out of memory.
inline char* setting_strdup(const char* text) {
#if PG_VERSION_NUM >= 160000
    return guc_strdup(LOG, text);
#else
    return strdup(text);
#endif
}

// Whether a NOWAIT request is granted ahead of waiters that the caller's own lock holds up.
inline constexpr bool kNowaitPassesWaiters = PG_VERSION_NUM >= 170000;

inline bool owns_relation(Oid relation) {
#if PG_VERSION_NUM >= 160000
    return object_ownercheck(RelationRelationId, relation, GetUserId());
#else
    return pg_class_ownercheck(relation, GetUserId());
#endif
}

inline Query* analyze_statement(RawStmt* statement, const char* sql, Oid* types = nullptr,
                                int count = 0) {
#if PG_VERSION_NUM >= 150000
    return parse_analyze_fixedparams(statement, sql, types, count, nullptr);
#else
    return parse_analyze(statement, sql, types, count, nullptr);
#endif
}

// Analyzes and rewrites a statement that may refer to these parameters, by number or by name.
inline List* analyze_with(RawStmt* statement, const char* sql, ParamListInfo parameters) {
    if (parameters == nullptr) parameters = makeParamList(0);
#if PG_VERSION_NUM >= 150000
    const auto analyze = pg_analyze_and_rewrite_withcb;
#else
    const auto analyze = pg_analyze_and_rewrite_params;
#endif
    return analyze(statement, sql, parameters->parserSetup, parameters->parserSetupArg, nullptr);
}

inline Node* expand_virtual_columns(Node* expression, [[maybe_unused]] Relation relation) {
#if PG_VERSION_NUM >= 180000
    return expand_generated_columns_in_expr(expression, relation, 1);
#else
    return expression;
#endif
}

inline ExprState**& compiled_checks(ResultRelInfo* target) {
#if PG_VERSION_NUM >= 180000
    return target->ri_CheckConstraintExprs;
#else
    return target->ri_ConstraintExprs;
#endif
}

inline void run_to_end(QueryDesc* query) {
#if PG_VERSION_NUM >= 180000
    ExecutorRun(query, ForwardScanDirection, 0);
#else
    ExecutorRun(query, ForwardScanDirection, 0, true);
#endif
}

inline bool holds_lock(const LOCKTAG& tag, LOCKMODE mode) {
#if PG_VERSION_NUM >= 170000
    return LockHeldByMe(&tag, mode, false);
#else
    return LockHeldByMe(&tag, mode);
#endif
}

// CREATE INDEX, without asking for rights on the schema or the tablespace.
inline Oid define_index_unchecked(Oid table, IndexStmt* definition, bool build) {
    return DefineIndex(table, definition, InvalidOid, InvalidOid, InvalidOid,
#if PG_VERSION_NUM >= 160000
                       -1,
#endif
                       false, false, false, !build, true)
        .objectId;
}

// CREATE INDEX with the usual checks, which leaves the index's file empty.
inline void define_unbuilt_index(Oid table, IndexStmt* definition) {
    DefineIndex(table, definition, InvalidOid, InvalidOid, InvalidOid,
#if PG_VERSION_NUM >= 160000
                -1,
#endif
                false, true, true, true, true);
}

// Takes WITHOUT OVERLAPS off an index's definition.
inline void allow_overlaps([[maybe_unused]] IndexStmt* definition) {
#if PG_VERSION_NUM >= 180000
    definition->iswithoutoverlaps = false;
#endif
}

inline bool nulls_are_distinct([[maybe_unused]] Form_pg_index index) {
#if PG_VERSION_NUM >= 150000
    return !index->indnullsnotdistinct;
#else
    return true;
#endif
}

// From 18, NOT NULL can be unvalidated, or on a virtual column, which is stored as NULL.
inline bool stores_no_null(TupleDesc columns, int index) {
#if PG_VERSION_NUM >= 180000
    return TupleDescCompactAttr(columns, index)->attnullability == ATTNULLABLE_VALID &&
           TupleDescAttr(columns, index)->attgenerated != ATTRIBUTE_GENERATED_VIRTUAL;
#else
    return TupleDescAttr(columns, index)->attnotnull;
#endif
}

// With `may_repeat`, unique indexes take the row whatever they hold.
inline void insert_index_entries(ResultRelInfo* table, TupleTableSlot* row, EState* state,
                                 bool may_repeat = false) {
#if PG_VERSION_NUM >= 160000
    ExecInsertIndexTuples(table, row, state, false, may_repeat, nullptr, NIL, false);
#else
    ExecInsertIndexTuples(table, row, state, false, may_repeat, nullptr, NIL);
#endif
}

inline void reindex_table(Oid table, int flags) {
    ReindexParams options{};
#if PG_VERSION_NUM >= 170000
    reindex_relation(nullptr, table, flags, &options);
#else
    reindex_relation(table, flags, &options);
#endif
}

// For each of the columns `wanted`, the number of the one of that name among those `given`.
inline AttrMap* columns_by_name(TupleDesc given, TupleDesc wanted) {
#if PG_VERSION_NUM >= 160000
    return build_attrmap_by_name(given, wanted, false);
#else
    return build_attrmap_by_name(given, wanted);
#endif
}

inline void set_new_file(Relation relation) {
#if PG_VERSION_NUM >= 160000
    RelationSetNewRelfilenumber(relation, relation->rd_rel->relpersistence);
#else
    RelationSetNewRelfilenode(relation, relation->rd_rel->relpersistence);
#endif
}

// The server takes a table that this transaction has created to be out of all others' sight, so it
// would prune every removed version there, and index none. Now only its file counts as new.
inline void treat_as_shared(Relation table) {
    if (table->rd_createSubid == InvalidSubTransactionId) return;
#if PG_VERSION_NUM >= 160000
    table->rd_firstRelfilelocatorSubid = table->rd_createSubid;
#else
    table->rd_firstRelfilenodeSubid = table->rd_createSubid;
#endif
    table->rd_createSubid = InvalidSubTransactionId;
}

// After an exchange of files: `target`'s is as old as `copy`'s was, and `copy`'s counts as new.
inline void take_file_status(Relation target, Relation copy) {
    target->rd_createSubid = copy->rd_createSubid;
#if PG_VERSION_NUM >= 160000
    target->rd_newRelfilelocatorSubid = copy->rd_newRelfilelocatorSubid;
    target->rd_firstRelfilelocatorSubid = copy->rd_firstRelfilelocatorSubid;
    RelationAssumeNewRelfilelocator(copy);
#else
    target->rd_newRelfilenodeSubid = copy->rd_newRelfilenodeSubid;
    target->rd_firstRelfilenodeSubid = copy->rd_firstRelfilenodeSubid;
    RelationAssumeNewRelfilenode(copy);
#endif
}

}  // namespace snowflake
