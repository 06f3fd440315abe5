// Every bound made here follows from a filter that is still tested, so none can change a result.
#include "pg/planner/paths.h"

#include "pg/base/catalog.h"
#include "pg/planner/rewrite.h"
#include "pg/planner/wrappers.h"

namespace snowflake {
namespace {

// RestrictInfos for the bounds of a filter, among those that name the same relations as it does.
List* implied_restrictions(const Scope& scope, const RestrictInfo* source) {
    if (source->pseudoconstant || !mentions_time_call(source->clause) ||
        !is_repeatable(source->clause)) {
        return NIL;
    }
    List* bounds = NIL;
    for (Expr* clause : Each<Expr>{implied_bounds(scope, source->clause)}) {
        RestrictInfo* bound = implied_restriction(scope.root, clause, source);
        if (bms_equal(bound->clause_relids, source->clause_relids)) bounds = lappend(bounds, bound);
    }
    return bounds;
}

List* join_bounds(PlannerInfo* root, RelOptInfo* rel, List* join_clauses) {
    List* bounds = NIL;
    for (auto* source : Each<RestrictInfo>{join_clauses}) {
        if (bms_is_subset(source->clause_relids, rel->relids)) continue;
        bounds = list_concat(bounds, implied_restrictions({root, rel, Joins::kAll}, source));
        if (list_length(bounds) >= 2 * kMostFilters) break;
    }
    return bounds;
}

// The planner keeps equalities apart from other join clauses, in equivalence classes.
List* time_equalities(PlannerInfo* root, RelOptInfo* rel) {
    if (!rel->has_eclass_joins) return NIL;
    const auto is_time = [](PlannerInfo*, RelOptInfo* of, EquivalenceClass*,
                            EquivalenceMember* member,
                            void*) { return as_wrapped_time(member->em_expr, of) != nullptr; };
    return generate_implied_equalities_for_column(root, rel, is_time, nullptr,
                                                  rel->lateral_referencers);
}

// "id = bound" from "id >= bound".
RestrictInfo* as_lookup(PlannerInfo* root, const RestrictInfo* lower) {
    OpExpr* equality = shallow_copy(castNode(OpExpr, lower->clause));
    equality->opno =
        get_opfamily_member(INTEGER_BTREE_FAM_OID, INT8OID, INT8OID, BTEqualStrategyNumber);
    equality->opfuncid = F_INT8EQ;
    return implied_restriction(root, as_expr(equality), lower);
}

bool is_tick_equality(Expr* clause, const RelOptInfo* rel) {
    const auto* comparison = NODE_AS(OpExpr, clause);
    if (comparison == nullptr ||
        get_op_opfamily_strategy(comparison->opno, catalog().time_family) !=
            BTEqualStrategyNumber) {
        return false;
    }
    for (Expr* side : Each<Expr>{comparison->args}) {
        if (as_time_call(side) != nullptr && as_wrapped_time(side, rel) != nullptr) return true;
    }
    return false;
}

// The planner takes any range between another relation's values to be a ninth of the table, but
// the range of an equality with the bare time is one tick. So have it cost a lookup, and then scan
// the range instead.
void add_tick_scans(PlannerInfo* root, RelOptInfo* rel, RestrictInfo* source) {
    if (!is_tick_equality(source->clause, rel)) return;
    List* bounds = join_bounds(root, rel, list_make1(source));
    if (list_length(bounds) != 2) return;
    RestrictInfo* lookup = as_lookup(root, linitial_node(RestrictInfo, bounds));
    for (auto* index : Each<IndexOptInfo>{rel->indexlist}) {
        if (index->relam != BTREE_AM_OID) continue;
        for (auto* scan : Each<IndexPath>{plain_scans(root, index, list_make1(lookup))}) {
            for (auto* clause : Each<IndexClause>{scan->indexclauses}) {
                if (clause->rinfo != lookup) continue;
                clause->rinfo = source;
                clause->indexquals = bounds;
                clause->lossy = true;
                adopt_scan(scan, index);
            }
            if (scan->indexinfo != index) continue;
            scan->path.param_info =
                get_baserel_parampathinfo(root, rel, PATH_REQ_OUTER(&scan->path));
            scan->path.rows = scan->path.param_info->ppi_rows;
            add_path(rel, &scan->path);
        }
    }
}

void estimate_rows_from(PlannerInfo* root, RelOptInfo* rel, List* restrictions) {
    const double rows = clamp_row_est(
        rel->tuples * clauselist_selectivity(root, restrictions, 0, JOIN_INNER, nullptr));
    for (auto* path : Each<Path>{rel->pathlist}) {
        if (path->param_info == nullptr) path->rows = rows;
    }
    for (auto* path : Each<Path>{rel->partial_pathlist}) {
        path->rows = clamp_row_est(path->rows * rows / rel->rows);
    }
    rel->rows = rows;
}

// A filter that the planner deduced from other equalities has no bounds yet. Returns whether it
// added any.
bool settle_restrictions(PlannerInfo* root, RelOptInfo* rel) {
    List* clauses = extract_actual_clauses(rel->baserestrictinfo, false);
    List* counted = NIL;
    List* added = NIL;
    int filters = 0;
    for (auto* source : Each<RestrictInfo>{rel->baserestrictinfo}) {
        List* bounds = implied_restrictions({root, rel, Joins::kNone}, source);
        if (bounds == NIL) counted = lappend(counted, source);
        if (bounds != NIL && ++filters > kMostFilters) return false;
        for (auto* bound : Each<RestrictInfo>{bounds}) {
            if (!list_member(clauses, bound->clause)) added = lappend(added, bound);
        }
    }
    if (list_length(counted) == list_length(rel->baserestrictinfo)) return false;
    estimate_rows_from(root, rel, list_concat(counted, added));
    if (added == NIL) return false;
    rel->baserestrictinfo = list_concat_copy(rel->baserestrictinfo, added);
    check_index_predicates(root, rel);
    return true;
}

// The planner does not test what a partial index's predicate implies, and so needs no column for
// it. Extend that to the bounds of the predicate's filters. Returns whether it found any.
bool drop_implied_bounds(PlannerInfo* root, IndexOptInfo* index) {
    // If the planner has dropped nothing, it may need to test the rows again after locking them.
    if (!index->predOK || !mentions_time_call(index->indpred) ||
        list_length(index->indrestrictinfo) == list_length(index->rel->baserestrictinfo)) {
        return false;
    }
    List* implied = add_bounds({root, index->rel, Joins::kNone}, index->indpred);
    List* needed = NIL;
    for (auto* restriction : Each<RestrictInfo>{index->indrestrictinfo}) {
        if (contain_mutable_functions(as_node(restriction->clause)) ||
            !predicate_implied_by(list_make1(restriction->clause), implied, false)) {
            needed = lappend(needed, restriction);
        }
    }
    const bool dropped = list_length(needed) < list_length(index->indrestrictinfo);
    index->indrestrictinfo = needed;
    return dropped;
}

}  // namespace

// The planner's matching of clauses to an index is private, and add_path() frees the scans that
// lose. So have it plan a copy of the table that has no other way to be read.
List* plain_scans(PlannerInfo* root, const IndexOptInfo* index, List* join_clauses) {
    RelOptInfo* rel = shallow_copy(index->rel);
    IndexOptInfo* only = shallow_copy(index);
    only->rel = rel;
    only->amhasgetbitmap = false;
    rel->indexlist = list_make1(only);
    rel->joininfo = join_clauses;
    rel->pathlist = rel->partial_pathlist = rel->ppilist = NIL;
    rel->has_eclass_joins = rel->consider_parallel = false;
    create_index_paths(root, rel);
    return rel->pathlist;
}

void adopt_scan(IndexPath* scan, IndexOptInfo* index) {
    scan->indexinfo = index;
    scan->path.parent = index->rel;
    scan->path.parallel_safe = index->rel->consider_parallel;
}

void add_bounded_paths(PlannerInfo* root, RelOptInfo* rel) {
    bool restricted = settle_restrictions(root, rel);
    for (auto* index : Each<IndexOptInfo>{rel->indexlist}) {
        restricted = drop_implied_bounds(root, index) || restricted;
    }
    List* join_clauses = rel->joininfo;
    List* sources = list_concat(time_equalities(root, rel), join_clauses);
    List* bounds = join_bounds(root, rel, sources);
    if (bounds == NIL && !restricted) return;
    for (auto* source : Each<RestrictInfo>{sources}) add_tick_scans(root, rel, source);

    // The joins themselves never see these bounds, and so estimate and hash as they would have.
    rel->joininfo = list_concat(bounds, join_clauses);
    create_index_paths(root, rel);
    rel->joininfo = join_clauses;
}

// An Append does not test these clauses. It only prunes by them.
void add_pruning_bounds(PlannerInfo* root, RelOptInfo* parent) {
    for (auto* parameters : Each<ParamPathInfo>{parent->ppilist}) {
        parameters->ppi_clauses = list_concat_copy(
            parameters->ppi_clauses, join_bounds(root, parent, parameters->ppi_clauses));
    }
}

}  // namespace snowflake
