#include <initializer_list>

#include "pg/planner/layout_check/statements.h"

#include "pg/base/catalog.h"
#include "pg/base/catalog_rows.h"
#include "pg/columns/callers.h"
#include "pg/planner/layout_check/bare_calls.h"
#include "pg/planner/layout_check/forgotten.h"
#include "pg/planner/layout_check/old_times.h"

namespace snowflake {
namespace {

// What can be told from an expression as it was parsed, before its names are looked up.
struct Glance {
    Oid bare = InvalidOid;  // the function of a bare call
    bool may_matter = false;
    bool has_variables = false;
};

bool glance_at(Node* node, void* context) {
    if (node == nullptr) return false;
    auto* glance = static_cast<Glance*>(context);
    glance->has_variables |= IsA(node, ColumnRef) || IsA(node, ParamRef);
    const auto* call = NODE_AS(FuncCall, node);
    for (FuncCandidateList candidate =
             call ? FuncnameGetCandidates(call->funcname, list_length(call->args), NIL, true, true,
                                          false, true)
                  : nullptr;
         candidate != nullptr; candidate = candidate->next) {
        if (candidate->oid < FirstNormalObjectId) continue;
        load_catalog();
        bool is_bare = may_be_bare(candidate->oid);
        for (int i = 0; i < list_length(call->args); ++i)
            is_bare &= candidate->args[i] != catalog().layout_type;
        if (is_bare) glance->bare = candidate->oid;
        glance->may_matter |=
            is_bare || decodes_time(candidate->oid) || is_sql_function(candidate->oid);
    }
    return raw_expression_tree_walker(node, as_walker(glance_at), context);
}

Glance glance(void* written) {
    Glance found;
    glance_at(as_node(written), &found);
    return found;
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
            if (!glance(list_nth(values, i)).may_matter) continue;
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
        if (!glance(written).may_matter) continue;
        const Oid table = AlterTableLookupRelation(alter, AccessExclusiveLock);
        if (!OidIsValid(table)) return;
        Node* value = analyze(written, EXPR_KIND_ALTER_COL_TRANSFORM, table);
        report_mistake(ERROR, find_mistake(table, get_attnum(table, command->name), value));
        refuse_old_times(table, value);
    }
}

// An argument meets no column.
void check_arguments(List* arguments) {
    for (Node* written : Each<Node>{arguments}) {
        const Glance found = glance(written);
        if (OidIsValid(found.bare)) {
            const Mistake mistake{found.bare, InvalidOid, 0, column_with_other_times()};
            if (mistake.held != nullptr) report_mistake(ERROR, &mistake);
        } else if (found.may_matter && !found.has_variables) {
            if (auto* named = NODE_AS(NamedArgExpr, written)) written = as_node(named->arg);
            report_mistake(ERROR,
                           find_mistake(InvalidOid, 0, analyze(written, EXPR_KIND_CALL_ARGUMENT)));
        }
    }
}

// The error that `action` raises, or null. It must hold nothing that an abort would release.
template <typename Action>
const ErrorData* error_of(Action action) {
    MemoryContext context = CurrentMemoryContext;
    const ErrorData* volatile error = nullptr;
    PG_TRY();
    action();
    PG_CATCH();
    MemoryContextSwitchTo(context);
    error = CopyErrorData();
    FlushErrorState();
    PG_END_TRY();
    return error;
}

// What a function is running, unless that is an expression. The server gives its text away in one
// place only: with an error that has a position.
List* inner_statements() {
    if (error_context_stack == nullptr || ExitOnAnyError) return NIL;
    const char* text =
        error_of([] { ereport(ERROR, errmsg_internal("where?"), errposition(1)); })->internalquery;
    List* parsed = NIL;
    if (text != nullptr) error_of([&] { parsed = raw_parser(text, RAW_PARSE_DEFAULT); });
    return parsed;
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
        if (!glance(copy->whereClause).may_matter) return;
        const Oid table = RangeVarGetRelid(copy->relation, RowExclusiveLock, false);
        Node* filter = analyze(copy->whereClause, EXPR_KIND_COPY_WHERE, table);
        report_mistake(ERROR, find_mistake(table, 0, filter));
    } else if (const auto* call = NODE_AS(CallStmt, statement)) {
        if (call->funcexpr == nullptr) return check_arguments(call->funccall->args);
        report_mistake(ERROR, find_mistake(InvalidOid, 0, as_node(call->funcexpr->args)));
    } else if (const auto* execute = NODE_AS(ExecuteStmt, statement)) {
        check_arguments(execute->params);
    } else if (const auto* explain = NODE_AS(ExplainStmt, statement)) {
        check_statement(explain->query);
    } else if (const auto* fill = NODE_AS(CreateTableAsStmt, statement)) {
        check_statement(fill->query);
    } else if (const auto* query = NODE_AS(Query, statement)) {
        check_statement(query->utilityStmt);
    }
}

void check_loading_statement() {
    if (!missed_statement || ActivePortal == nullptr) return;
    missed_statement = false;
    for (const auto* planned : Each<PlannedStmt>{ActivePortal->stmts})
        check_statement(planned->utilityStmt);
    // Of several statements in one text, we cannot tell which have run.
    List* inner = inner_statements();
    if (list_length(inner) == 1) check_statement(linitial_node(RawStmt, inner)->stmt);
}

}  // namespace snowflake
