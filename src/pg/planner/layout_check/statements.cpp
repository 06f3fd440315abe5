#include <initializer_list>

#include "pg/planner/layout_check/statements.h"

#include "pg/base/catalog.h"
#include "pg/base/catalog_rows.h"
#include "pg/planner/layout_check/bare_calls.h"
#include "pg/planner/layout_check/forgotten.h"
#include "pg/planner/layout_check/old_times.h"

namespace snowflake {
namespace {

// Whether an expression, as it was parsed, may call a function that is not built in.
bool may_matter(Node* written, void* = nullptr) {
    const auto* call = NODE_AS(FuncCall, written);
    FuncCandidateList candidate =
        call ? FuncnameGetCandidates(call->funcname, -1, NIL, false, false, false, true) : nullptr;
    for (; candidate != nullptr; candidate = candidate->next) {
        if (candidate->oid >= FirstNormalObjectId) return true;
    }
    return raw_expression_tree_walker(written, as_walker(may_matter), nullptr);
}

// The expression may name the columns of `table_read`, which the caller has locked.
Node* analyze(Node* written, ParseExprKind kind, Oid table_read = InvalidOid) {
    ParseState* state = make_parsestate(nullptr);
    if (OidIsValid(table_read)) {
        Relation table = relation_open(table_read, NoLock);
        addNSItemToQuery(
            state,
            addRangeTableEntryForRelation(state, table, AccessShareLock, nullptr, false, true),
            false, true, true);
        relation_close(table, NoLock);
    }
    Node* expression = transformExpr(state, as_node(copyObjectImpl(written)), kind);
    assign_expr_collations(state, expression);
    return expression;
}

void check_bound(const RangeVar* parent, const PartitionBoundSpec* bound) {
    if (bound == nullptr) return;
    for (List* values : {bound->lowerdatums, bound->upperdatums, bound->listdatums}) {
        for (int i = 0; i < list_length(values); ++i) {
            if (!may_matter(as_node(list_nth(values, i)))) continue;
            const Oid table = RangeVarGetRelid(parent, NoLock, true);
            HeapTuple row = SearchSysCacheCopy1(PARTRELID, ObjectIdGetDatum(table));
            const int position = values == bound->listdatums ? 0 : i;
            if (row == nullptr) return;
            const auto& key = fields<FormData_pg_partitioned_table>(row);
            if (position >= key.partnatts) return;
            Node* value = analyze(as_node(list_nth(values, i)), EXPR_KIND_PARTITION_BOUND);
            report_mistake(ERROR, find_mistake(table, key.partattrs.values[position], value));
        }
    }
}

void check_alteration(AlterTableStmt* alter) {
    for (const auto* command : Each<AlterTableCmd>{alter->cmds}) {
        if (command->subtype == AT_AttachPartition)
            check_bound(alter->relation, castNode(PartitionCmd, command->def)->bound);
        if (command->subtype != AT_AlterColumnType) continue;
        Node* written = castNode(ColumnDef, command->def)->raw_default;
        if (!may_matter(written)) continue;
        const Oid table = AlterTableLookupRelation(alter, AccessExclusiveLock);
        if (!OidIsValid(table)) return;
        Node* value = analyze(written, EXPR_KIND_ALTER_COL_TRANSFORM, table);
        report_mistake(ERROR, find_mistake(table, get_attnum(table, command->name), value));
        refuse_old_times(table, value);
    }
}

}  // namespace

void check_statement(Node* statement) {
    if (NODE_AS(CreateStmt, statement) || NODE_AS(CreateForeignTableStmt, statement)) {
        const auto* create = reinterpret_cast<CreateStmt*>(statement);
        if (create->partbound != nullptr)
            check_bound(linitial_node(RangeVar, create->inhRelations), create->partbound);
    } else if (auto* alter = NODE_AS(AlterTableStmt, statement)) {
        check_alteration(alter);
    } else if (const auto* copy = NODE_AS(CopyStmt, statement)) {
        if (!may_matter(copy->whereClause)) return;
        const Oid table = RangeVarGetRelid(copy->relation, RowExclusiveLock, false);
        Node* filter = analyze(copy->whereClause, EXPR_KIND_COPY_WHERE, table);
        report_mistake(ERROR, find_mistake(table, 0, filter));
    } else if (const auto* call = NODE_AS(CallStmt, statement)) {
        report_mistake(ERROR, find_mistake(InvalidOid, 0, as_node(call->funcexpr->args)));
    } else if (const auto* execute = NODE_AS(ExecuteStmt, statement)) {
        for (Node* written : Each<Node>{execute->params}) {
            if (!may_matter(written)) continue;
            Node* value = analyze(written, EXPR_KIND_EXECUTE_PARAMETER);
            report_mistake(ERROR, find_mistake(InvalidOid, 0, value));
        }
    } else if (const auto* explain = NODE_AS(ExplainStmt, statement)) {
        check_statement(explain->query);
    } else if (const auto* fill = NODE_AS(CreateTableAsStmt, statement)) {
        check_statement(fill->query);
    } else if (const auto* query = NODE_AS(Query, statement)) {
        check_statement(query->utilityStmt);
    }
}

void check_loading_statement(const FuncExpr* call) {
    if (loading.is_unchecked && ActivePortal != nullptr) {
        loading.is_unchecked = false;
        for (const auto* planned : Each<PlannedStmt>{ActivePortal->stmts})
            check_statement(planned->utilityStmt);
    }
    if (!loading.is_in_function || !is_written(call)) return;
    load_catalog();
    if (is_bare(call, true)) loading.unseen_call = call->funcid;
}

}  // namespace snowflake
