// An ID's time never falls as the ID rises. So an index in the order (a, id, b) is also in the
// order (a, snowflake_timestamp(id), id, b), and the planner is told so. The query's sort keys stay
// as they are, which keeps WITH TIES, DISTINCT, windows and further keys right.
#include <initializer_list>

#include "pg/base/catalog.h"
#include "pg/planner/filters.h"
#include "pg/planner/paths.h"
#include "pg/planner/wrappers.h"

namespace snowflake {
namespace {

void* decoded_value(Expr* call) {
    return without_relabeling(linitial(castNode(FuncExpr, call)->args));
}

// A copy of an array, with its element at `position` there twice.
template <typename T>
T* with_repeat(const T* values, int count, int position) {
    auto* longer = static_cast<T*>(palloc((count + 1) * sizeof(T)));
    for (int i = 0; i <= count; ++i) longer[i] = values[i > position ? i - 1 : i];
    return longer;
}

// The table that a partition or a child is read for, or else the relation itself.
const RelOptInfo* whole_table(const PlannerInfo* root, const RelOptInfo* rel) {
    while (IS_OTHER_REL(rel) && OidIsValid(root->append_rel_array[rel->relid]->parent_reloid)) {
        rel = root->simple_rel_array[root->append_rel_array[rel->relid]->parent_relid];
    }
    return rel;
}

// An expression of a partition's columns in terms of the whole table's, as far as that has them.
Node* in_whole_table(Node* node, void* planner) {
    const auto* root = static_cast<PlannerInfo*>(planner);
    const auto* column = NODE_AS(Var, node);
    if (column == nullptr)
        return expression_tree_mutator(node, as_mutator(in_whole_table), planner);
    const AppendRelInfo* link =
        root->append_rel_array != nullptr ? root->append_rel_array[column->varno] : nullptr;
    if (link == nullptr || !OidIsValid(link->parent_reloid) || column->varattno < 1) return node;
    Var* in_parent = shallow_copy(column);
    in_parent->varno = static_cast<decltype(Var::varno)>(link->parent_relid);
    in_parent->varattno = link->parent_colnos[column->varattno - 1];
    return in_parent->varattno != 0 ? in_whole_table(as_node(in_parent), planner) : node;
}

// The index as if `call`, of its column at `position`, were a key just before that column. It is
// good for build_index_pathkeys() and nothing else. It has the whole table's columns, because the
// planner would search through every partition's to find those of one.
IndexOptInfo* with_time_key(PlannerInfo* root, const IndexOptInfo* index, int position,
                            Expr* call) {
    const int count = index->nkeycolumns;
    IndexOptInfo* longer = shallow_copy(index);
    longer->rel = shallow_copy(index->rel);
    longer->rel->relids = whole_table(root, index->rel)->relids;
    longer->nkeycolumns = count + 1;
    longer->ncolumns = index->ncolumns + 1;
    longer->indextlist =
        list_insert_nth(castNode(List, in_whole_table(as_node(index->indextlist), root)), position,
                        makeTargetEntry(call, 0, nullptr, false));
    longer->indexkeys = with_repeat(index->indexkeys, index->ncolumns, position);
    longer->indexcollations = with_repeat(index->indexcollations, count, position);
    longer->reverse_sort = with_repeat(index->reverse_sort, count, position);
    longer->nulls_first = with_repeat(index->nulls_first, count, position);
    longer->opfamily = with_repeat(index->opfamily, count, position);
    longer->sortopfamily = with_repeat(index->sortopfamily, count, position);
    longer->opcintype = with_repeat(index->opcintype, count, position);
    longer->opfamily[position] = longer->sortopfamily[position] = catalog().time_family;
    longer->opcintype[position] = TIMESTAMPTZOID;
    return longer;
}

// A copy of the planner's own scan of an index, in any order; null if it sees no use for one.
IndexPath* own_scan(PlannerInfo* root, IndexOptInfo* index) {
    for (Path* path : Each<Path>{index->rel->pathlist}) {
        const auto* kept = NODE_AS(IndexPath, path);
        if (kept != nullptr && kept->indexinfo == index && path->param_info == nullptr)
            return shallow_copy(kept);
    }
    IndexOptInfo* unordered = shallow_copy(index);  // spares a second search for its sort keys
    unordered->sortopfamily = nullptr;
    List* scans = plain_scans(root, unordered, NIL);
    return scans != NIL ? linitial_node(IndexPath, scans) : nullptr;
}

void add_scan(PlannerInfo* root, IndexOptInfo* index, List* pathkeys, ScanDirection direction) {
    IndexPath* plain = own_scan(root, index);
    List* clauses = NIL;
    for (auto* clause : Each<IndexClause>{plain != nullptr ? plain->indexclauses : NIL}) {
        if (kArrayKeysKeepOrder || clause->indexcol == 0 ||
            !IsA(clause->rinfo->clause, ScalarArrayOpExpr)) {
            clauses = lappend(clauses, clause);
        }
    }
    // The order of a scan does not change its cost, so that need not be worked out again.
    if (plain != nullptr && list_length(clauses) == list_length(plain->indexclauses)) {
        adopt_scan(plain, index);
        plain->path.pathkeys = pathkeys;
        plain->indexscandir = direction;
        return add_path(index->rel, &plain->path);
    }
    const bool index_only = plain != nullptr && plain->path.pathtype == T_IndexOnlyScan;
    IndexPath* scan = create_index_path(root, index, clauses, NIL, NIL, pathkeys, direction,
                                        index_only, nullptr, 1.0, false);
    add_path(index->rel, &scan->path);
}

// Whether an index's column is the ID that `call`, on the whole table, decodes.
bool is_id_column(PlannerInfo* root, const IndexOptInfo* index, int position, Expr* call) {
    if (index->sortopfamily[position] != INTEGER_BTREE_FAM_OID ||
        index->opcintype[position] != INT8OID) {
        return false;
    }
    Expr* column = list_nth_node(TargetEntry, index->indextlist, position)->expr;
    return equal(decoded_value(call), in_whole_table(as_node(column), root));
}

// Adds scans of `index` that give the order of the query's sort key at `key`, whose value is
// `call`.
void add_scans(PlannerInfo* root, IndexOptInfo* index, int key, Expr* call) {
    if (index->sortopfamily == nullptr || !index->amhasgettuple) return;
    if (index->indpred != NIL && !index->predOK) return;
    auto* wanted = list_nth_node(PathKey, root->query_pathkeys, key);
    for (int position = 0; position < index->nkeycolumns; ++position) {
        if (!is_id_column(root, index, position, call)) continue;
        // The index has old keys as the oldest, and must have no other NULL times.
        if (may_hide_time(castNode(FuncExpr, call)) &&
            (wanted->pk_nulls_first == is_descending(wanted) ||
             !is_not_null(root, index->rel, index->indexkeys[position]))) {
            continue;
        }
        const bool backward = is_descending(wanted) != index->reverse_sort[position];
        IndexOptInfo* longer = with_time_key(root, index, position, call);
        // With no nulls, the time and the ID after it have them wherever the query wants.
        for (int i = 0; i < 2 && key + i < list_length(root->query_pathkeys); ++i) {
            const bool first =
                list_nth_node(PathKey, root->query_pathkeys, key + i)->pk_nulls_first != backward;
            bool& has_them_first = longer->nulls_first[position + i];
            if (has_them_first != first &&
                is_not_null(root, index->rel, index->indexkeys[position]))
                has_them_first = first;
        }
        const ScanDirection direction = backward ? BackwardScanDirection : ForwardScanDirection;
        List* pathkeys = truncate_useless_pathkeys(root, index->rel,
                                                   build_index_pathkeys(root, longer, direction));
        if (list_member_ptr(pathkeys, wanted)) add_scan(root, index, pathkeys, direction);
    }
}

// The call of snowflake_timestamp on a relation that a sort key stands for, or null.
Expr* sorted_time(const PathKey* key, const RelOptInfo* rel) {
    if (key->pk_opfamily != catalog().time_family) return nullptr;
    return find_value(key->pk_eclass, rel, [](Expr* value) {
        const FuncExpr* call = as_time_call(value);
        return call != nullptr && is_fixed(list_copy_tail(call->args, 1));
    });
}

// Whether the query's order is that of the ID by whose ranges a table is partitioned. One tick can
// span two partitions, so only the ID itself may break ties.
bool sorts_by_partition_key(const PlannerInfo* root, const RelOptInfo* table) {
    const PartitionSchemeData* scheme = table->part_scheme;
    if (scheme->strategy != PARTITION_STRATEGY_RANGE ||
        scheme->partopfamily[0] != INTEGER_BTREE_FAM_OID || root->sort_pathkeys == NIL) {
        return false;
    }
    const auto is_key = [&](void* value) {
        return equal(without_relabeling(value), without_relabeling(linitial(table->partexprs[0])));
    };
    const auto* first = linitial_node(PathKey, root->sort_pathkeys);
    Expr* call = sorted_time(first, table);
    if (call == nullptr || may_hide_time(castNode(FuncExpr, call)) || !is_key(decoded_value(call)))
        return false;
    if (list_length(root->sort_pathkeys) == 1) return true;
    const auto* second = lsecond_node(PathKey, root->sort_pathkeys);
    return second->pk_opfamily == INTEGER_BTREE_FAM_OID &&
           is_descending(second) == is_descending(first) &&
           find_value(second->pk_eclass, table, is_key) != nullptr;
}

// An Append that is told of the order would search the sort key's class once for each partition,
// which takes quadratic time. So the order is stated by a projection, which adds no plan node.
Path* in_sequence(PlannerInfo* root, RelOptInfo* table, List* scans) {
    AppendPath* append = create_append_path(root, table, scans, NIL, NIL, nullptr, 0, false, -1);
    Path* sorted = &create_projection_path(root, table, &append->path, table->reltarget)->path;
    sorted->pathkeys = root->sort_pathkeys;
    return sorted;
}

}  // namespace

void add_ordered_paths(PlannerInfo* root, RelOptInfo* rel) {
    if (!bms_is_empty(rel->lateral_relids)) return;
    for (int key = 0; key < list_length(root->query_pathkeys); ++key) {
        Expr* call =
            sorted_time(list_nth_node(PathKey, root->query_pathkeys, key), whole_table(root, rel));
        if (call == nullptr) continue;
        for (auto* index : Each<IndexOptInfo>{rel->indexlist}) add_scans(root, index, key, call);
    }
}

void add_partition_order(PlannerInfo* root, RelOptInfo* table, RelOptInfo* sorted) {
    if (table->reloptkind != RELOPT_BASEREL || !IS_PARTITIONED_REL(table) ||
        !sorts_by_partition_key(root, table) ||
        !equal(table->reltarget->exprs, root->upper_targets[UPPERREL_ORDERED]->exprs)) {
        return;
    }
    const bool descending = is_descending(linitial_node(PathKey, root->sort_pathkeys));
    List* ranges = NIL;
    Path* rest = nullptr;  // the default partition, whose IDs can lie anywhere
    for (int i = 0; i < table->nparts; ++i) {
        const int number = descending ? table->nparts - 1 - i : i;
        RelOptInfo* partition = table->part_rels[number];
        if (partition == nullptr || IS_DUMMY_REL(partition)) continue;
        Path* scan = get_cheapest_path_for_pathkeys(
            partition->pathlist, root->sort_pathkeys, nullptr,
            root->tuple_fraction > 0 ? STARTUP_COST : TOTAL_COST, false);
        // An Append may read foreign tables all at once.
        if (scan == nullptr || partition->fdwroutine != nullptr) return;
        if (number == table->boundinfo->default_index) {
            rest = scan;
        } else {
            ranges = lappend(ranges, scan);
        }
    }
    if (list_length(ranges) < 2) return;
    Path* path = in_sequence(root, table, ranges);
    if (rest != nullptr) {
        path = &create_merge_append_path(root, table, list_make2(path, rest), root->sort_pathkeys,
                                         nullptr)
                    ->path;
    }
    add_path(sorted, path);
}

}  // namespace snowflake
