// Index scans for what the rewriting of conditions leaves as it was written.
#pragma once

#include "pg/base/compat.h"

namespace snowflake {

// The planner's own plain scans of one index, given these join clauses; NIL if it sees no use for
// it. They are only models: they belong to copies of the index and its table.
List* plain_scans(PlannerInfo* root, const IndexOptInfo* index, List* join_clauses);

// Makes such a model a scan of the index itself.
void adopt_scan(IndexPath* scan, IndexOptInfo* index);

// For a table: scans by the bounds of filters that remain, and a row estimate that does not count
// both a filter and its bounds.
void add_bounded_paths(PlannerInfo* root, RelOptInfo* rel);

// For a table: scans in the order of an ID, offered as being in the order of its time.
void add_ordered_paths(PlannerInfo* root, RelOptInfo* rel);

// For a query's sort of a table that is partitioned by ranges of an ID: its partitions one after
// another, where the planner would merge them all.
void add_partition_order(PlannerInfo* root, RelOptInfo* table, RelOptInfo* sorted);

// For a parent on the inner side of a nested loop: bounds to prune its partitions by.
void add_pruning_bounds(PlannerInfo* root, RelOptInfo* parent);

}  // namespace snowflake
