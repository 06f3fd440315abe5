// Tells which columns of a view hold a key as it is, and which may have been computed from one.
//
// It follows values, not the choice of rows: a join, filter, order or grouping by a key picks among
// values and makes none. Whatever it does not know is taken to compute.
#include <initializer_list>

#include "pg/base/compat.h"
#include "pg/migrate/arrays.h"

namespace {

using namespace snowflake;

// What an expression holds: one of these, or a key's number, which is positive. An array holds what
// its elements do.
using Holding = int;
constexpr Holding kOnlyNull = -2;
constexpr Holding kComputed = -1;
constexpr Holding kNoKey = 0;

// What a value holds that is sometimes the one and sometimes the other.
Holding either(Holding one, Holding other) {
    if (one == kOnlyNull || one == other) return other;
    return other == kOnlyNull ? one : kComputed;
}

Holding computed_from(Holding input) {
    return input == kOnlyNull || input == kNoKey ? kNoKey : kComputed;
}

bool can_hold_key(Oid type) {
    const char category = TypeCategory(type);
    return category != TYPCATEGORY_BOOLEAN && category != TYPCATEGORY_DATETIME &&
           category != TYPCATEGORY_TIMESPAN && category != TYPCATEGORY_ENUM;
}

bool is_built_in(Oid function, std::initializer_list<const char*> names) {
    if (function >= FirstNormalObjectId) return false;
    const char* name = get_func_name(function);
    for (const char* candidate : names)
        if (strcmp(name, candidate) == 0) return true;
    return false;
}

bool only_counts(Oid function) {
    return is_built_in(function, {"count", "cardinality", "array_length"});
}

bool gives_its_arguments(Oid function) {
    return function == F_INT8_INT2 || function == F_INT8_INT4 ||
           is_built_in(function,
                       {"min", "max", "any_value", "first_value", "last_value", "lag", "lead",
                        "array_agg", "array_append", "array_prepend", "array_cat", "unnest"});
}

// A user's function can fetch keys that it was not given, and so can those that run a query.
bool may_read_tables(Oid function, void* unused) {
    if (function >= FirstNormalObjectId) return func_volatile(function) != PROVOLATILE_IMMUTABLE;
    return strstr(get_func_name(function), "_to_xml") != nullptr ||
           is_built_in(function, {"ts_stat"});
}

struct Scope {
    Query* query;
    const Scope* outer;

    const Scope& up(Index levels) const { return levels == 0 ? *this : outer->up(levels - 1); }
};

struct Result {
    const Query* query;
    List* columns;  // of Holding
    int pass;
};

struct View {
    Oid id;
    Query* query;
};

// A recursive query reads its own result. So each result starts as kOnlyNull and can only widen,
// and passes are made until none does.
class Tracer {
public:
    Tracer(Elements tables, Elements columns, Elements holdings)
        : tables_(tables), columns_(columns), holdings_(holdings) {}

    const List* trace(Oid view) {
        const List* columns = NIL;
        do {
            pass_++;
            has_widened_ = false;
            columns = result_of({query_of(view), nullptr});
        } while (has_widened_);
        return columns;
    }

private:
    Query* query_of(Oid view) {
        for (const auto* known : Each<View>{views_})
            if (known->id == view) return known->query;
        Relation relation = relation_open(view, AccessShareLock);
        View read{view, nullptr};
        for (int i = 0; relation->rd_rules != nullptr && i < relation->rd_rules->numLocks; i++) {
            const RewriteRule* rule = relation->rd_rules->rules[i];
            if (rule->event == CMD_SELECT)
                read.query = static_cast<Query*>(copyObjectImpl(linitial(rule->actions)));
        }
        if (read.query == nullptr)
            ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
                    errmsg("\"%s\" is not a view", RelationGetRelationName(relation)));
        relation_close(relation, AccessShareLock);
        views_ = lappend(views_, shallow_copy(&read));
        return read.query;
    }

    Result* known_result(const Query* query) {
        for (auto* known : Each<Result>{results_})
            if (known->query == query) return known;
        Result fresh{query, NIL, 0};
        for (const auto* target : Each<TargetEntry>{query->targetList})
            if (!target->resjunk) fresh.columns = lappend_int(fresh.columns, kOnlyNull);
        results_ = lappend(results_, shallow_copy(&fresh));
        return static_cast<Result*>(llast(results_));
    }

    const List* result_of(const Scope& scope) {
        Result* result = known_result(scope.query);
        if (result->pass == pass_) return result->columns;
        result->pass = pass_;
        for (int i = 0; i < list_length(result->columns); i++) {
            const Holding found =
                scope.query->setOperations != nullptr
                    ? of_branches(scope.query->setOperations, i + 1, scope)
                    : of(list_nth_node(TargetEntry, scope.query->targetList, i)->expr, scope);
            Holding& known = lfirst_int(list_nth_cell(result->columns, i));
            has_widened_ |= either(known, found) != known;
            known = either(known, found);
        }
        return result->columns;
    }

    // Column 0 is the whole row. SEARCH and CYCLE add columns past the query's own.
    Holding of_result(const Scope& scope, int column) {
        const List* columns = result_of(scope);
        if (column > 0 && column <= list_length(columns)) return list_nth_int(columns, column - 1);
        Holding row = kNoKey;
        for (int i = 0; i < list_length(columns); i++) row = either(row, list_nth_int(columns, i));
        return row;
    }

    Holding of_branches(Node* branches, int column, const Scope& scope) {
        check_stack_depth();
        if (const auto* both = NODE_AS(SetOperationStmt, branches))
            return either(of_branches(both->larg, column, scope),
                          of_branches(both->rarg, column, scope));
        const int entry = castNode(RangeTblRef, branches)->rtindex;
        return of_result({rt_fetch(entry, scope.query->rtable)->subquery, &scope}, column);
    }

    Holding of_relation(const RangeTblEntry* entry, int column) {
        if (column < 0) return kNoKey;
        if (entry->relkind == RELKIND_VIEW || entry->relkind == RELKIND_MATVIEW)
            return of_result({query_of(entry->relid), nullptr}, column);
        for (int i = 0; i < tables_.count; i++) {
            if (DatumGetObjectId(tables_.values[i]) != entry->relid) continue;
            if (column == 0) return kComputed;
            if (DatumGetInt16(columns_.values[i]) == column)
                return DatumGetInt32(holdings_.values[i]);
        }
        return kNoKey;
    }

    Holding of_common_table(const char* name, int column, const Scope& home) {
        for (const auto* table : Each<CommonTableExpr>{home.query->cteList})
            if (strcmp(table->ctename, name) == 0)
                return of_result({castNode(Query, table->ctequery), &home}, column);
        return kComputed;
    }

    Holding of_functions(const RangeTblEntry* entry, int column, const Scope& scope) {
        int last = 0;
        for (const auto* function : Each<RangeTblFunction>{entry->functions}) {
            last += function->funccolcount;
            if (column > 0 && column <= last) return of(function->funcexpr, scope);
        }
        return column > 0 ? kNoKey : of_parts(entry->functions, scope);  // WITH ORDINALITY
    }

    Holding of_column(const Var* var, const Scope& scope) {
        const RangeTblEntry* entry = rt_fetch(var->varno, scope.query->rtable);
        const int column = var->varattno;
        switch (entry->rtekind) {
            case RTE_RELATION:
                return of_relation(entry, column);
            case RTE_SUBQUERY:
                return of_result({entry->subquery, &scope}, column);
            case RTE_CTE:
                return of_common_table(entry->ctename, column, scope.up(entry->ctelevelsup));
            case RTE_FUNCTION:
                return of_functions(entry, column, scope);
            case RTE_TABLEFUNC:
                return of_parts(entry->tablefunc, scope);
            case RTE_VALUES:
                return of_parts(entry->values_lists, scope);
            default:
                List* aliases =
                    entry->rtekind == RTE_JOIN ? entry->joinaliasvars : grouped_expressions(entry);
                if (aliases == NIL) return kComputed;
                return column > 0 ? of(list_nth(aliases, column - 1), scope)
                                  : of_parts(aliases, scope);
        }
    }

    Holding of_any(const List* choices, const Scope& scope) {
        Holding holding = kOnlyNull;
        for (auto* choice : Each<Node>{choices}) holding = either(holding, of(choice, scope));
        return holding;
    }

    // For a node that makes a new value from all that is beneath it.
    Holding of_parts(void* node, const Scope& scope) {
        struct Walk {
            Tracer* tracer;
            const Scope& scope;
        } walk{this, scope};
        const auto has_key = [](Node* part, void* context) {
            const auto* walk = static_cast<Walk*>(context);
            return computed_from(walk->tracer->of(part, walk->scope)) == kComputed;
        };
        const bool is_computed = check_functions_in_node(as_node(node), may_read_tables, nullptr) ||
                                 expression_tree_walker(as_node(node), as_walker(has_key), &walk);
        return is_computed ? kComputed : kNoKey;
    }

    Holding of_call(Node* call, Oid function, List* arguments, const Scope& scope) {
        if (!can_hold_key(exprType(call)) || only_counts(function)) return kNoKey;
        if (gives_its_arguments(function)) return of_any(arguments, scope);
        if (may_read_tables(function, nullptr)) return kComputed;
        return arguments == NIL ? kNoKey : of_parts(arguments, scope);
    }

    Holding of_aggregate(Aggref* call, const Scope& scope) {
        List* arguments = list_copy(call->aggdirectargs);
        for (const auto* argument : Each<TargetEntry>{call->args})
            if (!argument->resjunk) arguments = lappend(arguments, argument->expr);
        return of_call(as_node(call), call->aggfnoid, arguments, scope);
    }

    Holding of_subquery(const SubLink* link, const Scope& scope) {
        if (link->subLinkType != EXPR_SUBLINK && link->subLinkType != ARRAY_SUBLINK) return kNoKey;
        return of_result({castNode(Query, link->subselect), &scope}, 1);
    }

    Holding of(void* expression, const Scope& scope) {
        if (expression == nullptr) return kOnlyNull;
        check_stack_depth();
        CHECK_FOR_INTERRUPTS();
        Node* node = as_node(expression);
        if (const auto* var = NODE_AS(Var, node)) return of_column(var, scope.up(var->varlevelsup));
        if (const auto* value = NODE_AS(Const, node))
            return value->constisnull ? kOnlyNull : kNoKey;
        if (const auto* call = NODE_AS(FuncExpr, node))
            return of_call(node, call->funcid, call->args, scope);
        if (const auto* call = NODE_AS(OpExpr, node))
            return of_call(node, get_opcode(call->opno), call->args, scope);
        if (const auto* call = NODE_AS(WindowFunc, node))
            return of_call(node, call->winfnoid, call->args, scope);
        if (auto* call = NODE_AS(Aggref, node)) return of_aggregate(call, scope);
        if (const auto* link = NODE_AS(SubLink, node)) return of_subquery(link, scope);
        if (const auto* choice = NODE_AS(CaseExpr, node))
            return either(of_any(choice->args, scope), of(choice->defresult, scope));
        if (const auto* branch = NODE_AS(CaseWhen, node)) return of(branch->result, scope);
        if (const auto* choice = NODE_AS(CoalesceExpr, node)) return of_any(choice->args, scope);
        if (const auto* choice = NODE_AS(MinMaxExpr, node)) return of_any(choice->args, scope);
        if (const auto* array = NODE_AS(ArrayExpr, node)) return of_any(array->elements, scope);
        if (const auto* cast = NODE_AS(RelabelType, node)) return of(cast->arg, scope);
        if (const auto* cast = NODE_AS(CoerceViaIO, node);
            cast != nullptr && TypeCategory(cast->resulttype) == TYPCATEGORY_STRING &&
            TypeCategory(exprType(as_node(cast->arg))) != TYPCATEGORY_ARRAY)
            return of(cast->arg, scope);
        if (IsA(node, BoolExpr) || IsA(node, NullTest) || IsA(node, DistinctExpr) ||
            IsA(node, ScalarArrayOpExpr) || IsA(node, GroupingFunc))
            return kNoKey;
        return of_parts(node, scope);
    }

    Elements tables_;
    Elements columns_;
    Elements holdings_;
    List* views_ = NIL;
    List* results_ = NIL;
    int pass_ = 0;
    bool has_widened_ = false;
};

}  // namespace

// For each column of a view: the number of the key that it holds, 0 for none, or -1 if it may be
// computed from one. The three arrays give the same for the tables' columns that have a key.
SNOWFLAKE_FUNCTION(snowflake_view_keys) {
    const Elements tables = array_argument(fcinfo, 1);
    Tracer tracer(tables, array_argument(fcinfo, 2, tables.count),
                  array_argument(fcinfo, 3, tables.count));
    const List* columns = tracer.trace(PG_GETARG_OID(0));
    auto* keys = static_cast<Datum*>(palloc(list_length(columns) * sizeof(Datum)));
    for (int i = 0; i < list_length(columns); i++)
        keys[i] = Int32GetDatum(list_nth_int(columns, i) == kOnlyNull ? kNoKey
                                                                      : list_nth_int(columns, i));
    PG_RETURN_ARRAYTYPE_P(
        construct_array(keys, list_length(columns), INT4OID, sizeof(int32), true, TYPALIGN_INT));
}
