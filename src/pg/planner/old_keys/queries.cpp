// A query is changed once, at the first hook that it reaches. That is best when its first table is
// opened. One that reads only subqueries reaches a hook later, when its conditions have been handed
// out to its relations and must be changed there.
#include "pg/planner/old_keys/queries.h"

#include "pg/base/catalog.h"
#include "pg/planner/conditions.h"
#include "pg/planner/old_keys/comparisons.h"
#include "pg/planner/old_keys/decoders.h"
#include "pg/planner/old_keys/floors.h"
#include "pg/planner/old_keys/given_bounds.h"
#include "pg/planner/old_keys/sorts.h"
#include "pg/planner/planning.h"

namespace snowflake {
namespace {

bool may_meet_old_keys(const PlannerInfo* root) {
    const Planning& planning = current_planning(root);
    if (planning.is_distributed || (!planning.has_time_calls && !has_given_bounds())) return false;
    load_catalog();
    return OidIsValid(catalog().key_time);
}

bool is_first_turn(PlannerInfo* root) {
    List*& done = current_planning(root).allowed_for;
    if (list_member_ptr(done, root)) return false;
    MemoryContext caller = MemoryContextSwitchTo(root->planner_cxt);
    done = lappend(done, root);
    MemoryContextSwitchTo(caller);
    return true;
}

// A condition on one subquery may yet be pushed into it, where its key is at hand.
List* changed_conjuncts(PlannerInfo* root, List* conjuncts, bool can_use_index) {
    for (Expr* clause : Each<Expr>{conjuncts}) {
        const bool is_join = list_length(root->parse->rtable) > 1 &&
                             bms_membership(pull_varnos(root, as_node(clause))) == BMS_MULTIPLE;
        settle_conjunct(root, clause, is_join);
    }
    return can_use_index ? with_floors_beside(conjuncts) : conjuncts;
}

// Everything but the conditions that rows are chosen by.
void change_values(PlannerInfo* root) {
    const Query* query = root->parse;
    List* values = list_make5(root->processed_tlist, query->returningList, query->havingQual,
                              query->onConflict, query->withCheckOptions);
    values = list_concat(values, list_make2(merge_clauses(query), root->append_rel_list));
    for (const auto* entry : Each<RangeTblEntry>{query->rtable}) {
        // Citus keeps numbers of its own in a table's values_lists.
        if (entry->rtekind == RTE_FUNCTION || entry->rtekind == RTE_VALUES)
            values = lappend(values, list_make2(entry->functions, entry->values_lists));
    }
    settle_comparisons(root, values, true);
    if (query->hasAggs) sort_old_keys_first_in_aggregates(values);
}

void change_early(PlannerInfo* root) {
    replace_conditions(as_node(root->parse->jointree), [&](List* conjuncts, bool can_use_index) {
        return changed_conjuncts(root, conjuncts, can_use_index);
    });
    for (auto* entry : Each<RangeTblEntry>{root->parse->rtable}) {
        for (int i = 0; i < list_length(entry->securityQuals); ++i) {
            void*& policy = lfirst(list_nth_cell(entry->securityQuals, i));
            policy = changed_conjuncts(root, static_cast<List*>(policy), true);
        }
    }
    change_values(root);
    sort_old_keys_first(root);
}

// Returns the restrictions that must go beside it. Equalities stay whole, since merge and hash
// joins have looked into them.
List* change_restriction(PlannerInfo* root, RestrictInfo* restriction, bool decoded_elsewhere) {
    if (restriction->mergeopfamilies != NIL || OidIsValid(restriction->hashjoinoperator))
        return NIL;
    Expr* clause = restriction->clause;
    const void* written = copyObjectImpl(clause);
    settle_conjunct(root, clause, decoded_elsewhere);
    List* floors = NIL;
    for (Expr* floor :
         Each<Expr>{restriction->pseudoconstant ? NIL : with_floors_beside(list_make1(clause))}) {
        if (floor != clause)
            floors = lappend(floors, implied_restriction(root, floor, restriction));
    }
    if (equal(written, clause)) return floors;
    const RestrictInfo* fresh = implied_restriction(root, clause, restriction);
    restriction->orclause = fresh->orclause;
    restriction->left_relids = fresh->left_relids;
    restriction->right_relids = fresh->right_relids;
    restriction->can_join = fresh->can_join;
    return floors;
}

void change_restrictions(PlannerInfo* root, RelOptInfo* rel, bool decoded_elsewhere) {
    for (auto* restriction : Each<RestrictInfo>{list_copy(rel->baserestrictinfo)}) {
        rel->baserestrictinfo = list_concat(
            rel->baserestrictinfo, change_restriction(root, restriction, decoded_elsewhere));
    }
}

// The relations of a join share its restrictions.
void change_joins(PlannerInfo* root, List* rels) {
    List* joins = NIL;
    for (const auto* rel : Each<RelOptInfo>{rels})
        joins = list_concat_unique_ptr(joins, rel->joininfo);
    for (auto* join : Each<RestrictInfo>{joins}) {
        List* floors = change_restriction(root, join, true);
        for (auto* rel : Each<RelOptInfo>{floors != NIL ? rels : NIL}) {
            if (list_member_ptr(rel->joininfo, join))
                rel->joininfo = list_concat(rel->joininfo, floors);
        }
    }
}

List* relations_of(const PlannerInfo* root) {
    List* rels = NIL;
    for (int i = 1; i < root->simple_rel_array_size; ++i) {
        if (root->simple_rel_array[i] != nullptr) rels = lappend(rels, root->simple_rel_array[i]);
    }
    return rels;
}

void change_late(PlannerInfo* root) {
    List* rels = relations_of(root);
    for (auto* rel : Each<RelOptInfo>{rels}) {
        change_restrictions(root, rel, false);
        settle_comparisons(root, rel->reltarget->exprs, true);
    }
    change_joins(root, rels);
    change_values(root);
    // The planner has its own copies of what is sorted by, and of what outer joins pass up.
    for (const auto* values : Each<EquivalenceClass>{root->eq_classes}) {
        for (auto* member : Each<EquivalenceMember>{values->ec_members}) {
            settle_comparisons(root, member->em_expr, true);
        }
    }
    settle_comparisons(root, root->placeholder_list, true);
    if (!sort_old_keys_first(root) || root->sort_pathkeys == NIL) return;
    const bool is_wanted_order = root->query_pathkeys == root->sort_pathkeys;
    root->sort_pathkeys =
        make_pathkeys_for_sortclauses(root, root->parse->sortClause, root->processed_tlist);
    if (is_wanted_order) root->query_pathkeys = root->sort_pathkeys;
}

bool has_table(const PlannerInfo* root) {
    for (const auto* rel : Each<RelOptInfo>{relations_of(root)}) {
        if (rel->rtekind == RTE_RELATION) return true;
    }
    return false;
}

}  // namespace

// No subquery has been pulled up, so any time may have been decoded elsewhere.
void allow_for_old_keys_ahead(PlannerInfo* root) {
    const auto changed = [&](Node* condition, bool can_use_index) {
        if (condition == nullptr) return condition;
        List* conjuncts = make_ands_implicit(as_expr(condition));
        for (Expr* clause : Each<Expr>{conjuncts}) settle_conjunct(root, clause, true);
        return as_node(
            make_ands_explicit(can_use_index ? with_floors_beside(conjuncts) : conjuncts));
    };
    visit_conditions(as_node(root->parse->jointree), [&](Node*& condition, bool can_use_index) {
        condition = changed(condition, can_use_index);
    });
    for (auto* entry : Each<RangeTblEntry>{root->parse->rtable}) {
        settle_comparisons(root, grouped_expressions(entry), true);
        for (int i = 0; i < list_length(entry->securityQuals); ++i) {
            void*& policy = lfirst(list_nth_cell(entry->securityQuals, i));
            policy = changed(as_node(policy), true);
        }
    }
    change_values(root);
    sort_old_keys_first(root);
}

void allow_for_old_keys_at_table(PlannerInfo* root, RelOptInfo* rel) {
    if (!may_meet_old_keys(root)) return;
    if (is_first_turn(root)) (rel->reloptkind == RELOPT_BASEREL ? change_early : change_late)(root);
    respell_definitions(root, rel);
}

// A table's paths rest on its conditions, so those can no longer change.
void allow_for_old_keys_at_paths(PlannerInfo* root, RelOptInfo* rel) {
    if (!may_meet_old_keys(root)) return;
    if (is_first_turn(root) && !has_table(root)) change_late(root);
    const bool is_subquery = rel->rtekind == RTE_SUBQUERY || rel->rtekind == RTE_CTE;
    if (is_subquery && !planner_rt_fetch(rel->relid, root)->inh)
        change_restrictions(root, rel, true);
}

// A subquery can be the first part of a statement to call for any of this. The queries around it
// have no paths yet.
void allow_for_old_keys_at_end(PlannerInfo* root) {
    if (!may_meet_old_keys(root)) return;
    if (is_first_turn(root) && !has_table(root)) {
        settle_comparisons(root, root->parse->jointree, true);
        change_values(root);
    }
    respell_conflict_target(root->parse);
    for (PlannerInfo* outer = root->parent_root; outer != nullptr; outer = outer->parent_root) {
        if (outer->simple_rel_array != nullptr && is_first_turn(outer)) change_late(outer);
    }
}

List* allow_for_old_keys_in_member(PlannerInfo* root, List* conjuncts) {
    return may_meet_old_keys(root) ? changed_conjuncts(root, conjuncts, true) : conjuncts;
}

}  // namespace snowflake
