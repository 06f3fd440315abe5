#include <algorithm>
#include <iterator>

#include "pg/planner/trace.h"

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
                                  F_ARRAY_AGG_ANYNONARRAY,
                                  F_UNNEST_ANYARRAY,
                                  F_LAG_ANYELEMENT,
                                  F_LEAD_ANYELEMENT,
                                  F_FIRST_VALUE,
                                  F_LAST_VALUE,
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

struct Search {
    List* found = NIL;
    List* targets_seen = NIL;  // CTEs that each use the last one twice would take exponential time
    List* views_open = NIL;    // views can form a cycle
    bool is_shifted = false;

    void add(const Source& source) { found = lappend(found, shallow_copy(&source)); }

    void end_at(const Level* level, void* value) {
        add({InvalidOid, 0, as_node(value), level, is_shifted});
    }

    void in_value(const Level* level, void* value) {
        if (value == nullptr) return;
        check_stack_depth();
        CHECK_FOR_INTERRUPTS();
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
        } else if (auto* parameter = NODE_AS(Param, value)) {
            in_parameter(level, parameter);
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
        if (parameter->paramkind != PARAM_MULTIEXPR) return end_at(level, parameter);
        for (const auto* target : Each<TargetEntry>{level->query->targetList}) {
            const auto* link = NODE_AS(SubLink, target->expr);
            if (link == nullptr || link->subLinkId != parameter->paramid >> 16) continue;
            in_query(level, NODE_AS(Query, link->subselect), parameter->paramid & 0xFFFF);
        }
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
                return in_relation(entry, static_cast<AttrNumber>(number));
            case RTE_SUBQUERY:
                return in_query(level, entry->subquery, number);
            case RTE_CTE:
                return in_cte(up(level, entry->ctelevelsup), entry->ctename, number);
            case RTE_JOIN:
                return in_list(level, entry->joinaliasvars, number);
            case RTE_VALUES:
                for (List* row : Each<List>{entry->values_lists}) in_list(level, row, number);
                return;
            case RTE_FUNCTION:
                for (const auto* function : Each<RangeTblFunction>{entry->functions}) {
                    if (number == 1) in_value(level, function->funcexpr);
                    number -= function->funccolcount;
                }
                return;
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

    void in_query(const Level* outer, Query* query, int number) {
        if (query == nullptr) return end_at(outer, nullptr);
        TargetEntry* target = get_tle_by_resno(
            query->commandType == CMD_SELECT ? query->targetList : query->returningList,
            static_cast<AttrNumber>(number));
        if (target == nullptr || list_member_ptr(targets_seen, target)) return;
        targets_seen = lappend(targets_seen, target);
        const Level inner{query, outer};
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

    void in_relation(const RangeTblEntry* entry, AttrNumber number) {
        if (entry->relkind != RELKIND_VIEW && entry->relkind != RELKIND_MATVIEW) {
            add({entry->relid, number, nullptr, nullptr, is_shifted});
        } else if (!list_member_oid(views_open, entry->relid)) {
            views_open = lappend_oid(views_open, entry->relid);
            in_query(nullptr, stored_query(entry->relid), number);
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

List* sources_of(const Level* level, void* value) {
    Search search;
    search.in_value(level, value);
    return search.found;
}

}  // namespace snowflake
