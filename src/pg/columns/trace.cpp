#include <algorithm>
#include <iterator>

#include "pg/columns/trace.h"

#include "pg/base/catalog_rows.h"

namespace snowflake {
namespace {

const Level* up(const Level* level, Index levels) {
    for (; level != nullptr && levels > 0; --levels) level = level->outer;
    return level;
}

// Functions whose result is one of their arguments, or is made of them.
bool hands_on(Oid function) {
    constexpr Oid kFunctions[] = {F_MIN_INT8,
                                  F_MAX_INT8,
                                  F_MIN_TIMESTAMPTZ,
                                  F_MAX_TIMESTAMPTZ,
                                  F_INT8_INT4,
                                  F_ARRAY_AGG_ANYNONARRAY,
                                  F_UNNEST_ANYARRAY,
                                  F_LAG_ANYELEMENT,
                                  F_LAG_ANYELEMENT_INT4,
                                  F_LAG_ANYCOMPATIBLE_INT4_ANYCOMPATIBLE,
                                  F_LEAD_ANYELEMENT,
                                  F_LEAD_ANYELEMENT_INT4,
                                  F_LEAD_ANYCOMPATIBLE_INT4_ANYCOMPATIBLE,
                                  F_FIRST_VALUE,
                                  F_LAST_VALUE,
                                  F_NTH_VALUE,
                                  F_MODE,
                                  F_PERCENTILE_DISC_FLOAT8_ANYELEMENT,
                                  F_NUMERIC_INT8,
                                  F_INT8_NUMERIC,
                                  F_INT8RANGE_INT8_INT8,
                                  F_INT8RANGE_INT8_INT8_TEXT,
                                  F_GENERATE_SERIES_INT8_INT8};
    return std::find(std::begin(kFunctions), std::end(kFunctions), function) !=
           std::end(kFunctions);
}

bool is_offset(const OpExpr* operation) {
    const Oid function = get_opcode(operation->opno);
    return function == F_INT8PL || function == F_INT84PL || function == F_INT48PL ||
           function == F_INT8MI || function == F_INT84MI || function == F_INT8OR;
}

// The parts of an expression that can be its value, as a node or a list; null if there are none.
void* alternatives(Node* node) {
    switch (nodeTag(node)) {
        case T_TargetEntry:
            return castNode(TargetEntry, node)->expr;
        case T_RelabelType:
            return castNode(RelabelType, node)->arg;
        case T_CoerceToDomain:
            return castNode(CoerceToDomain, node)->arg;
        case T_CoerceViaIO:
            return castNode(CoerceViaIO, node)->arg;
        case T_NamedArgExpr:
            return castNode(NamedArgExpr, node)->arg;
        case T_CoalesceExpr:
            return castNode(CoalesceExpr, node)->args;
        case T_MinMaxExpr:
            return castNode(MinMaxExpr, node)->args;
        case T_NullIfExpr:
            return linitial(castNode(NullIfExpr, node)->args);
        case T_ArrayExpr:
            return castNode(ArrayExpr, node)->elements;
        case T_SubscriptingRef:
            return castNode(SubscriptingRef, node)->refexpr;
        case T_CaseExpr:
            return list_make2(castNode(CaseExpr, node)->args, castNode(CaseExpr, node)->defresult);
        case T_CaseWhen:
            return castNode(CaseWhen, node)->result;
        case T_Aggref:
            return hands_on(castNode(Aggref, node)->aggfnoid) ? castNode(Aggref, node)->args : NIL;
        case T_WindowFunc:
            return hands_on(castNode(WindowFunc, node)->winfnoid) ? castNode(WindowFunc, node)->args
                                                                  : NIL;
        case T_FuncExpr:
            return hands_on(castNode(FuncExpr, node)->funcid) ? castNode(FuncExpr, node)->args
                                                              : NIL;
        default:
            return nullptr;
    }
}

// The query of a view or a materialized view. Null if it is locked: whoever holds it may be
// waiting for us.
Query* stored_query(Oid view_id) {
    if (!ConditionalLockRelationOid(view_id, AccessShareLock)) return nullptr;
    Query* query = nullptr;
    if (Relation view = try_relation_open(view_id, NoLock)) {
        for (int i = 0; view->rd_rules != nullptr && i < view->rd_rules->numLocks; ++i) {
            const RewriteRule* rule = view->rd_rules->rules[i];
            if (rule->event != CMD_SELECT) continue;
            query = static_cast<Query*>(copyObjectImpl(linitial(rule->actions)));
        }
        relation_close(view, NoLock);
    }
    UnlockRelationOid(view_id, AccessShareLock);
    return query;
}

// Whether an outer join in `node` can put NULLs in place of an entry's columns.
bool is_outer_joined(Node* node, int index, bool is_nullable) {
    check_stack_depth();
    if (const auto* entry = NODE_AS(RangeTblRef, node))
        return is_nullable && entry->rtindex == index;
    if (const auto* join = NODE_AS(JoinExpr, node)) {
        const JoinType type = join->jointype;
        return is_outer_joined(join->larg, index,
                               is_nullable || type == JOIN_RIGHT || type == JOIN_FULL) ||
               is_outer_joined(join->rarg, index,
                               is_nullable || (IS_OUTER_JOIN(type) && type != JOIN_RIGHT));
    }
    const auto* from = NODE_AS(FromExpr, node);
    for (Node* item : Each<Node>{from != nullptr ? from->fromlist : NIL}) {
        if (is_outer_joined(item, index, is_nullable)) return true;
    }
    return false;
}

// Whether the node is NULL only where its source is. Each group has a row, so min and max are.
bool keeps_value(const Level* level, Node* node) {
    if (const auto* var = NODE_AS(Var, node)) {
        const Level* owner = up(level, var->varlevelsup);
        return owner != nullptr && owner->query->groupingSets == NIL &&
               !is_outer_joined(as_node(owner->query->jointree), static_cast<int>(var->varno),
                                false);
    }
    if (const auto* aggregate = NODE_AS(Aggref, node))
        return aggregate->aggfilter == nullptr && level->query->groupClause != NIL;
    return IsA(node, List) || IsA(node, TargetEntry) || IsA(node, RelabelType) ||
           IsA(node, FuncExpr);
}

// From 1; 0 if the list does not have it.
int place_in(const List* numbers, const Param* parameter) {
    for (int i = 0; i < list_length(numbers); ++i) {
        if (list_nth_int(numbers, i) == parameter->paramid) return i + 1;
    }
    return 0;
}

struct Search {
    List* found = NIL;
    // By may_be_lost. CTEs that each use the last one twice would take exponential time.
    List* targets_seen[2] = {NIL, NIL};
    List* views_open = NIL;  // views can form a cycle
    bool is_shifted = false;
    bool may_be_lost = false;

    void add(const Source& source) { found = lappend(found, shallow_copy(&source)); }

    void end_at(const Level* level, void* value) {
        add({InvalidOid, 0, as_node(value), level, is_shifted, may_be_lost});
    }

    void in_value(const Level* level, void* value) {
        if (value == nullptr) return;
        check_stack_depth();
        CHECK_FOR_INTERRUPTS();
        const bool was_lost = may_be_lost;
        may_be_lost = may_be_lost || !keeps_value(level, as_node(value));
        in_node(level, value);
        may_be_lost = was_lost;
    }

    void in_node(const Level* level, void* value) {
        if (auto* list = NODE_AS(List, value)) {
            for (Node* item : Each<Node>{list}) in_value(level, item);
        } else if (auto* var = NODE_AS(Var, value)) {
            in_entry(up(level, var->varlevelsup), static_cast<int>(var->varno), var->varattno);
        } else if (auto* placeholder = NODE_AS(PlaceHolderVar, value)) {
            in_value(level, placeholder->phexpr);
        } else if (auto* operation = NODE_AS(OpExpr, value)) {
            in_operation(level, operation);
        } else if (auto* link = NODE_AS(SubLink, value)) {
            if (link->subLinkType != EXPR_SUBLINK && link->subLinkType != ARRAY_SUBLINK)
                return end_at(level, link);
            in_query(level, NODE_AS(Query, link->subselect), 1);
        } else if (auto* plan = NODE_AS(SubPlan, value)) {
            if (plan->subLinkType != EXPR_SUBLINK && plan->subLinkType != ARRAY_SUBLINK)
                return end_at(level, plan);
            in_plan(level, plan, 1);
        } else if (auto* parameter = NODE_AS(Param, value)) {
            in_parameter(level, parameter);
        } else if (auto* field = NODE_AS(FieldSelect, value)) {
            in_row(level, field->arg, field->fieldnum);
        } else if (void* parts = alternatives(as_node(value))) {
            in_value(level, parts);
        } else {
            end_at(level, value);
        }
    }

    void in_operation(const Level* level, OpExpr* operation) {
        if (operation->opresulttype != INT8OID || !is_offset(operation))
            return end_at(level, operation);
        const bool was_shifted = is_shifted;
        is_shifted = true;
        in_value(level, operation->args);
        is_shifted = was_shifted;
    }

    // A column of the subquery in "x IN (SELECT ...)" or in "SET (a, b) = (SELECT ...)".
    void in_parameter(const Level* level, Param* parameter) {
        if (parameter->paramkind == PARAM_SUBLINK)
            return in_query(level, level->tested, parameter->paramid);
        if (parameter->paramkind == PARAM_EXEC) return in_planners_parameter(level, parameter);
        if (parameter->paramkind != PARAM_MULTIEXPR) return end_at(level, parameter);
        for (const auto* target : Each<TargetEntry>{level->query->targetList}) {
            const auto* link = NODE_AS(SubLink, target->expr);
            if (link == nullptr || link->subLinkId != parameter->paramid >> 16) continue;
            in_query(level, NODE_AS(Query, link->subselect), parameter->paramid & 0xFFFF);
        }
    }

    // What is left of a subquery, or of an outer query's column, once it has been planned.
    void in_planners_parameter(const Level* level, Param* parameter) {
        if (const int number = level->tested_plan != nullptr
                                   ? place_in(level->tested_plan->paramIds, parameter)
                                   : 0)
            return in_plan(level, level->tested_plan, number);
        for (const Level* owner = level; owner != nullptr; owner = owner->outer) {
            if (owner->root == nullptr) continue;
            for (auto* plan : Each<SubPlan>{owner->root->init_plans}) {
                if (const int number = place_in(plan->setParam, parameter))
                    return in_plan(owner, plan, number);
            }
            for (const auto* item : Each<PlannerParamItem>{owner->root->plan_params}) {
                if (item->paramId == parameter->paramid) return in_value(owner, item->item);
            }
        }
        end_at(level, parameter);
    }

    void in_plan(const Level* level, SubPlan* plan, int number) {
        if (level->root == nullptr || plan->subLinkType == EXISTS_SUBLINK)
            return end_at(level, plan);
        const auto* root =
            list_nth_node(PlannerInfo, level->root->glob->subroots, plan->plan_id - 1);
        in_query(level, root->parse, number, root);
    }

    // A value of a table's row type is taken for one of its rows.
    void in_row(const Level* level, void* row, int number) {
        const Oid table = get_typ_typrelid(exprType(as_node(row)));
        if (!OidIsValid(table)) return end_at(level, nullptr);
        in_relation(table, get_rel_relkind(table), number);
    }

    // Once the planner has flattened a UNION ALL, only its list of members is sure to be whole.
    void in_members(const Level* level, int index, int number) {
        for (const auto* link : Each<AppendRelInfo>{level->root->append_rel_list}) {
            if (static_cast<int>(link->parent_relid) == index)
                in_list(level, link->translated_vars, number);
        }
    }

    void in_functions(const Level* level, List* functions, int number) {
        for (const auto* function : Each<RangeTblFunction>{functions}) {
            if (number > function->funccolcount) {
                number -= function->funccolcount;
            } else if (type_is_rowtype(exprType(function->funcexpr))) {
                return in_row(level, function->funcexpr, number);
            } else {
                return in_value(level, function->funcexpr);
            }
        }
        end_at(level, nullptr);
    }

    void in_list(const Level* level, List* values, int number) {
        if (number > list_length(values)) return end_at(level, nullptr);
        in_value(level, list_nth(values, number - 1));
    }

    void in_entry(const Level* level, int index, int number) {
        if (level == nullptr || number < 1 || index < 1 ||
            index > list_length(level->query->rtable)) {
            return end_at(level, nullptr);
        }
        const RangeTblEntry* entry = rt_fetch(index, level->query->rtable);
        switch (entry->rtekind) {
            case RTE_RELATION:
                return in_relation(entry->relid, entry->relkind, number);
            case RTE_NAMEDTUPLESTORE:  // a trigger's transition table
                if (!OidIsValid(entry->relid)) return end_at(level, nullptr);
                return in_relation(entry->relid, RELKIND_RELATION, number);
            case RTE_SUBQUERY:
                if (entry->inh && level->root != nullptr) return in_members(level, index, number);
                return in_query(level, entry->subquery, number);
            case RTE_CTE:
                return in_cte(up(level, entry->ctelevelsup), entry->ctename, number);
            case RTE_JOIN:
                return in_list(level, entry->joinaliasvars, number);
            case RTE_VALUES:
                for (List* row : Each<List>{entry->values_lists}) in_list(level, row, number);
                return;
            case RTE_FUNCTION:
                return in_functions(level, entry->functions, number);
            default:
                return in_list(level, grouped_expressions(entry), number);
        }
    }

    void in_cte(const Level* owner, const char* name, int number) {
        if (owner == nullptr) return end_at(owner, nullptr);
        for (const auto* cte : Each<CommonTableExpr>{owner->query->cteList}) {
            if (strcmp(cte->ctename, name) == 0)
                in_query(owner, NODE_AS(Query, cte->ctequery), number);
        }
    }

    void in_query(const Level* outer, Query* query, int number, const PlannerInfo* root = nullptr) {
        if (query == nullptr) return end_at(outer, nullptr);
        TargetEntry* target = get_tle_by_resno(
            query->commandType == CMD_SELECT ? query->targetList : query->returningList,
            static_cast<AttrNumber>(number));
        List*& seen = targets_seen[may_be_lost];
        if (target == nullptr || list_member_ptr(seen, target)) return;
        seen = lappend(seen, target);
        const Level inner{query, outer, nullptr, root};
        const Level* level = shallow_copy(&inner);
        if (query->setOperations != nullptr) return in_set(level, query->setOperations, number);
        in_value(level, target);
    }

    void in_set(const Level* level, Node* node, int number) {
        check_stack_depth();
        if (auto* member = NODE_AS(RangeTblRef, node))
            return in_entry(level, member->rtindex, number);
        const auto* set = castNode(SetOperationStmt, node);
        in_set(level, set->larg, number);
        if (set->op == SETOP_UNION) in_set(level, set->rarg, number);
    }

    void in_relation(Oid relation, char kind, int number) {
        if (kind != RELKIND_VIEW && kind != RELKIND_MATVIEW) {
            add({relation, static_cast<AttrNumber>(number), nullptr, nullptr, is_shifted,
                 may_be_lost});
        } else if (!list_member_oid(views_open, relation)) {
            views_open = lappend_oid(views_open, relation);
            in_query(nullptr, stored_query(relation), number);
            views_open = list_delete_last(views_open);
        }
    }
};

}  // namespace

const Level* level_of(const PlannerInfo* root) {
    if (root == nullptr || root->parse == nullptr) return nullptr;
    check_stack_depth();
    const Level level{root->parse, level_of(root->parent_root), nullptr, root};
    return shallow_copy(&level);
}

bool is_never_null(const Source& source) {
    HeapTuple row = SearchSysCacheCopyAttNum(source.table, source.column);
    return !source.may_be_lost && row != nullptr && fields<FormData_pg_attribute>(row).attnotnull;
}

List* sources_of(const Level* level, void* value) {
    Search search;
    search.in_value(level, value);
    return search.found;
}

}  // namespace snowflake
