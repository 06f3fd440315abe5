#include "pg/planner/layout_check/partition_bounds.h"

#include "pg/base/catalog.h"
#include "pg/base/catalog_rows.h"
#include "pg/planner/layout_check/bare_calls.h"
#include "pg/planner/layout_check/forgotten.h"

namespace snowflake {
namespace {

AttrNumber key_column(Oid table, int position) {
    HeapTuple row = SearchSysCacheCopy1(PARTRELID, ObjectIdGetDatum(table));
    if (row == nullptr) return InvalidAttrNumber;
    const auto* key = reinterpret_cast<Form_pg_partitioned_table>(GETSTRUCT(row));
    return position < key->partnatts ? key->partattrs.values[position] : AttrNumber{0};
}

void check_values(const RangeVar* parent, List* values) {
    for (int position = 0; position < list_length(values); ++position) {
        Node* written = as_node(list_nth(values, position));
        if (IsA(written, A_Const) || IsA(written, ColumnRef)) continue;  // MINVALUE is a ColumnRef
        const Oid table = RangeVarGetRelid(parent, NoLock, true);
        const AttrNumber column = key_column(table, position);
        if (column == InvalidAttrNumber || held_layout(table, column) == nullptr) continue;
        Node* value = transformExpr(make_parsestate(nullptr), as_node(copyObjectImpl(written)),
                                    EXPR_KIND_PARTITION_BOUND);
        load_catalog();
        if (const Mistake* mistake = find_mistake(table, column, value, false))
            report_mistake(ERROR, *mistake);
    }
}

void check_bound(const RangeVar* parent, const PartitionBoundSpec* bound) {
    if (bound == nullptr) return;
    check_values(parent, bound->lowerdatums);
    check_values(parent, bound->upperdatums);
}

void check_stored_values(Oid parent, List* values) {
    for (int position = 0; position < list_length(values); ++position) {
        Node* value = list_nth_node(PartitionRangeDatum, values, position)->value;
        if (const Mistake* mistake =
                find_mistake(parent, key_column(parent, position), value, true))
            report_mistake(ERROR, *mistake);
    }
}

void check_stored_bound(Oid parent, Oid partition) {
    const PartitionBoundSpec* bound = read_bound(partition);
    if (bound == nullptr) return;
    check_stored_values(parent, bound->lowerdatums);
    check_stored_values(parent, bound->upperdatums);
}

}  // namespace

void check_new_partitions() {
    if (!has_noted_results()) return;
    Relation links = table_open(InheritsRelationId, AccessShareLock);
    SysScanDesc scan = systable_beginscan(links, InvalidOid, false, nullptr, 0, nullptr);
    while (HeapTuple row = systable_getnext(scan)) {
        if (!TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(row->t_data))) continue;
        const auto* link = reinterpret_cast<Form_pg_inherits>(GETSTRUCT(row));
        check_stored_bound(link->inhparent, link->inhrelid);
    }
    systable_endscan(scan);
    table_close(links, AccessShareLock);
}

void check_partition_bounds(Node* statement) {
    const auto* create = NODE_AS(CreateStmt, statement);
    if (create != nullptr && create->partbound != nullptr) {
        check_bound(linitial_node(RangeVar, create->inhRelations), create->partbound);
    }
    const auto* alter = NODE_AS(AlterTableStmt, statement);
    for (const auto* command : Each<AlterTableCmd>{alter != nullptr ? alter->cmds : NIL}) {
        if (command->subtype != AT_AttachPartition) continue;
        check_bound(alter->relation, castNode(PartitionCmd, command->def)->bound);
    }
}

void check_running_statement() {
    for (const auto* planned : Each<PlannedStmt>{ActivePortal ? ActivePortal->stmts : NIL}) {
        check_partition_bounds(planned->utilityStmt);
    }
}

}  // namespace snowflake
