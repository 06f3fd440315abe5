// Follows keys through a query's range table, set operations and writes.
#include "pg/migrate/application/flow.h"

namespace snowflake::flow {
namespace {

List* read_query(Place& place, Query* query, Scope* outer, List** first_branch);

Term* nth_term(List* terms, int index) {
    return index >= 0 && index < list_length(terms) ? static_cast<Term*>(list_nth(terms, index))
                                                    : nullptr;
}

// Follows what is printed without its implicit casts, even from a stored tree.
template <typename Action>
void with_casts_hidden(Place& place, Action action) {
    const bool was_stored = place.is_stored;
    place.is_stored = false;
    action();
    place.is_stored = was_stored;
}

Term follow_assigned(Scope& scope, void* expression) {
    return follow(scope, strip_implicit_coercions(as_node(expression)));
}

List* target_columns(Scope& scope, List* targets) {
    List* columns = NIL;
    for (const auto* target : Each<TargetEntry>{targets}) {
        Term term = scope.place->is_stored ? follow(scope, target->expr)
                                           : follow_assigned(scope, target->expr);
        term.name = target->resname;
        if (!target->resjunk) columns = lappend(columns, shallow_copy(&term));
    }
    return columns;
}

// A column that the query declares, as in jsonb_to_recordset(j) AS x(id int).
Term declared_column(const RangeTblFunction* function, int index, const Term& row) {
    Term column = plain_term(list_nth_oid(function->funccoltypes, index),
                             list_nth_int(function->funccoltypmods, index));
    if (!fits_id(column.type, -1)) column.narrowed_to = column.type;
    column.piece = row.piece;
    return column;
}

List* function_columns(Scope& scope, const RangeTblEntry* entry) {
    List* columns = NIL;
    for (const auto* function : Each<RangeTblFunction>{entry->functions}) {
        const Term result = follow(scope, function->funcexpr);
        const Oid rel = get_typ_typrelid(result.type);
        for (int n = 1; n <= function->funccolcount; n++) {
            Term column{};
            if (OidIsValid(rel))
                column = column_term(*scope.place->run, rel, static_cast<AttrNumber>(n));
            else if (function->funccoltypes != NIL)
                column = declared_column(function, n - 1, result);
            else if (result.type != RECORDOID)
                column = result;
            columns = lappend(columns, shallow_copy(&column));
        }
    }
    return columns;
}

// The rows of an INSERT are each cast to the table's types, so they need no common one.
List* values_columns(Scope& scope, const RangeTblEntry* entry) {
    List* columns = NIL;
    for (int i = 0; i < list_length(entry->coltypes); i++) {
        List* terms = NIL;
        for (const List* row : Each<List>{entry->values_lists}) {
            const Term term = follow_assigned(scope, list_nth(row, i));
            terms = lappend(terms, shallow_copy(&term));
        }
        Term column = plain_term(UNKNOWNOID);
        if (scope.query->commandType != CMD_INSERT)
            column = resolve_common(*scope.place, terms, "VALUES",
                                    plain_term(list_nth_oid(entry->coltypes, i)));
        else
            for (const Term* term : Each<Term>{terms})
                if (column.type == UNKNOWNOID || term->has_key()) column = *term;
        columns = lappend(columns, shallow_copy(&column));
    }
    return columns;
}

List* cte_columns(Scope& scope, const RangeTblEntry* entry) {
    const Scope* owner = &scope;
    for (Index up = 0; up < entry->ctelevelsup && owner != nullptr; up++) owner = owner->outer;
    if (owner == nullptr || owner->query == nullptr) return NIL;
    for (int i = 0; i < list_length(owner->query->cteList); i++) {
        const auto* cte = list_nth_node(CommonTableExpr, owner->query->cteList, i);
        if (strcmp(cte->ctename, entry->ctename) == 0) return owner->ctes[i];
    }
    return NIL;
}

List* entry_columns(Scope& scope, int index) {
    List*& columns = scope.entries[index - 1];
    if (columns != NIL) return columns;
    const RangeTblEntry* entry = rt_fetch(index, scope.query->rtable);
    switch (entry->rtekind) {
        case RTE_RELATION:  // a client that reads a sequence is most likely pg_dump
            if (scope.place->client_text == nullptr) note_sequence(*scope.place, entry->relid);
            return NIL;
        case RTE_SUBQUERY:
            return columns = follow_query(*scope.place, entry->subquery, &scope);
        case RTE_FUNCTION:
            return columns = function_columns(scope, entry);
        case RTE_VALUES:
            return columns = values_columns(scope, entry);
        case RTE_CTE:
            return columns = cte_columns(scope, entry);
        case RTE_TABLEFUNC:
            follow_all(scope, entry->tablefunc);
            return NIL;
        default:
            return NIL;
    }
}

List* set_columns(Scope& scope, Node* node) {
    if (const auto* leaf = NODE_AS(RangeTblRef, node)) return entry_columns(scope, leaf->rtindex);
    const auto* set = castNode(SetOperationStmt, node);
    List* left = set_columns(scope, set->larg);
    List* right = set_columns(scope, set->rarg);
    List* columns = NIL;
    for (int i = 0; i < Min(list_length(left), list_length(right)); i++) {
        Term column =
            resolve_common(*scope.place, list_make2(list_nth(left, i), list_nth(right, i)), "UNION",
                           plain_term(list_nth_oid(set->colTypes, i)));
        column.name = nth_term(left, i)->name;
        columns = lappend(columns, shallow_copy(&column));
    }
    return columns;
}

// The columns of a recursive query's first branch, as the variables of the loop that it is.
List* loop_variables(Run& run, List* columns) {
    List* terms = NIL;
    for (const Term* column : Each<Term>{columns}) {
        const char* label = psprintf("column %s", column->name != nullptr ? column->name : "");
        Variable* variable = make_variable(run, "", label, *column);
        variable->term.literal = nullptr;
        terms = lappend(terms, &variable->term);
    }
    return terms;
}

// A recursive query reads itself with the types of its first branch, and must end with the same.
void follow_cte(Scope& scope, int index) {
    const auto* cte = list_nth_node(CommonTableExpr, scope.query->cteList, index);
    List*& known = scope.ctes[index];
    List* columns = read_query(*scope.place, castNode(Query, cte->ctequery), &scope,
                               cte->cterecursive ? &known : nullptr);
    for (int i = 0; i < Min(list_length(known), list_length(columns)); i++) {
        const Term& first = *nth_term(known, i);
        const Term& all = *nth_term(columns, i);
        Place looping = *scope.place;
        looping.loop_depth = 1;
        note_step(looping, *first.variable, all);
        report_walk(looping, *first.variable);
        if (all.is_retyped() && first.type != all.type)
            report_type_error(
                *scope.place, all, first,
                psprintf("recursive query %s starts with %s and goes on with %s", cte->ctename,
                         format_type_be(first.type), format_type_be(all.type)));
    }
    known = columns;
}

void follow_joins(Scope& scope, Node* node) {
    if (const auto* from = NODE_AS(FromExpr, node)) {
        for (Node* item : Each<Node>{from->fromlist}) follow_joins(scope, item);
        follow_all(scope, from->quals);
    } else if (const auto* join = NODE_AS(JoinExpr, node)) {
        follow_joins(scope, join->larg);
        follow_joins(scope, join->rarg);
        if (join->usingClause == NIL) return follow_all(scope, join->quals);
        with_casts_hidden(*scope.place, [&] { follow_all(scope, join->quals); });
    }
}

void follow_stores(Scope& scope, List* targets, Oid rel) {
    for (const auto* target : Each<TargetEntry>{targets}) {
        const Term value = follow_assigned(scope, target->expr);
        if (!target->resjunk) store_in_column(*scope.place, value, rel, target->resno);
    }
}

void follow_write(Scope& scope) {
    const Query* query = scope.query;
    const Oid rel = rt_fetch(query->resultRelation, query->rtable)->relid;
    follow_stores(scope, query->targetList, rel);
    if (query->onConflict != nullptr) {
        follow_stores(scope, query->onConflict->onConflictSet, rel);
        follow_all(scope, query->onConflict->onConflictWhere);
    }
#if PG_VERSION_NUM >= 150000
    for (const auto* action : Each<MergeAction>{query->mergeActionList}) {
        follow_stores(scope, action->targetList, rel);
        follow_all(scope, action->qual);
    }
#endif
#if PG_VERSION_NUM >= 170000
    follow_all(scope, query->mergeJoinCondition);
#endif
    if (query->commandType == CMD_INSERT) note_insert(*scope.place, rel);
}

List** empty_lists(const List* one_for_each) {
    return static_cast<List**>(palloc0(sizeof(List*) * (list_length(one_for_each) + 1)));
}

List* read_query(Place& place, Query* query, Scope* outer, List** first_branch) {
    check_stack_depth();
    Scope scope{.place = &place,
                .outer = outer,
                .query = query,
                .entries = empty_lists(query->rtable),
                .ctes = empty_lists(query->cteList)};
    if (const auto* call = NODE_AS(CallStmt, query->utilityStmt)) follow(scope, call->funcexpr);
    for (int i = 0; i < list_length(query->cteList); i++) follow_cte(scope, i);
    if (query->setOperations != nullptr) {
        if (first_branch != nullptr)
            *first_branch = loop_variables(
                *place.run,
                set_columns(scope, castNode(SetOperationStmt, query->setOperations)->larg));
        return set_columns(scope, query->setOperations);
    }
    for (int i = 1; i <= list_length(query->rtable); i++) entry_columns(scope, i);
    follow_joins(scope, as_node(query->jointree));
    follow_all(scope, list_make3(query->havingQual, query->limitCount, query->limitOffset));
    if (query->resultRelation == 0) return target_columns(scope, query->targetList);
    follow_write(scope);
    List* returned = target_columns(scope, query->returningList);
    for (Term* column : Each<Term>{returned}) {
        const FamilyColumn* member = family_column(*place.run, column->rel, column->attnum);
        if (query->commandType == CMD_INSERT && member != nullptr && member->is_key)
            column->from_row = true;
    }
    return returned;
}

Term entry_column(Scope& scope, const Var* var) {
    Place& place = *scope.place;
    const RangeTblEntry* entry = rt_fetch(var->varno, scope.query->rtable);
    Term term{};
    if (entry->rtekind == RTE_RELATION || entry->rtekind == RTE_NAMEDTUPLESTORE) {
        term = column_term(*place.run, entry->relid, var->varattno);
        term.from_row = entry->rtekind == RTE_NAMEDTUPLESTORE;
        if (list_member_int(place.spelling.stars, var->location)) term.star_of = entry->relid;
    } else if (entry->rtekind == RTE_JOIN) {
        with_casts_hidden(place, [&] {
            term = follow(scope, list_nth(entry->joinaliasvars, var->varattno - 1));
        });
    } else if (List* grouped = grouped_expressions(entry)) {
        term = follow(scope, list_nth(grouped, var->varattno - 1));
    } else if (const Term* column = nth_term(entry_columns(scope, static_cast<int>(var->varno)),
                                             var->varattno - 1)) {
        term = *column;
    }
    return term;
}

}  // namespace

List* follow_query(Place& place, Query* query, Scope* outer) {
    return read_query(place, query, outer, nullptr);
}

Term follow_var(Scope& scope, const Var* var) {
    Scope* owner = &scope;
    for (Index up = 0; up < var->varlevelsup && owner != nullptr; up++) owner = owner->outer;
    Term term{};
    if (owner != nullptr && var->varattno > 0)
        term = owner->query != nullptr ? entry_column(*owner, var)
                                       : column_term(*scope.place->run, owner->rel, var->varattno);
    // What has no type is made text by a subquery, but takes the column's in an INSERT.
    const bool is_known = term.type == UNKNOWNOID
                              ? scope.query != nullptr && scope.query->commandType == CMD_INSERT
                              : OidIsValid(term.type);
    return is_known ? term : plain_term(var->vartype, var->vartypmod);
}

}  // namespace snowflake::flow
