#include "pg/import/target.h"

#include "pg/base/catalog_rows.h"
#include "pg/base/citus.h"
#include "pg/base/problem.h"
#include "pg/columns/layouts.h"
#include "pg/columns/old_keys.h"

namespace snowflake {
namespace {

Relation open_table(Oid table) {
    Relation relation = try_relation_open(table, AccessShareLock);
    if (relation == nullptr) {
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
                errmsg("relation with OID %u does not exist", table));
    }
    const char kind = relation->rd_rel->relkind;
    if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE) {
        report({ERRCODE_WRONG_OBJECT_TYPE,
                psprintf(R"("%s" is not a table)", RelationGetRelationName(relation)),
                "The IDs are checked against the rows that the table itself stores.",
                "Pass the table that will hold the rows."});
    }
    return relation;
}

// The one column with a layout, or else the one of them that is in the primary key.
AttrNumber only_key(Relation table) {
    const Bitmapset* primary = RelationGetIndexAttrBitmap(table, INDEX_ATTR_BITMAP_PRIMARY_KEY);
    Bitmapset* all = nullptr;
    for (int column = 1; column <= RelationGetNumberOfAttributes(table); ++column) {
        if (generated_layout(RelationGetRelid(table), static_cast<AttrNumber>(column)) == nullptr)
            continue;
        all = bms_add_member(all, column - FirstLowInvalidHeapAttributeNumber);
    }
    int member = 0;
    if (bms_get_singleton_member(all, &member) ||
        bms_get_singleton_member(bms_intersect(all, primary), &member)) {
        return static_cast<AttrNumber>(member + FirstLowInvalidHeapAttributeNumber);
    }
    if (all == nullptr) return InvalidAttrNumber;
    report({ERRCODE_INVALID_PARAMETER_VALUE,
            psprintf(R"(table "%s" has more than one column of snowflake IDs)",
                     RelationGetRelationName(table)),
            "Its primary key does not single one out.", "Name the column in the key argument."});
}

bool may_write(Oid table, const char* key) {
    constexpr AclMode kEither = ACL_INSERT | ACL_UPDATE;
    return pg_class_aclcheck(table, GetUserId(), kEither) == ACLCHECK_OK ||
           pg_attribute_aclcheck(table, get_attnum(table, key), GetUserId(), kEither) ==
               ACLCHECK_OK;
}

// The IDs given tell which are taken, whatever row-level security hides. So does a unique
// violation, to the same roles. A trigger names a partition, whose rights may be an ancestor's.
void check_rights(List* lineage, const char* key) {
    for (int i = 0; i < list_length(lineage); ++i) {
        if (may_write(list_nth_oid(lineage, i), key)) return;
    }
    ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
            errmsg("permission denied for table %s", get_rel_name(linitial_oid(lineage))),
            errhint(R"(snowflake_nextval_at() needs INSERT or UPDATE on column "%s".)", key));
}

Oid parent_with(Oid table, const char* key) {
    for (HeapTuple row : Each<HeapTupleData>{rows_about(
             table, InheritsRelationId, InheritsRelidSeqnoIndexId, Anum_pg_inherits_inhrelid)}) {
        const Oid parent = fields<FormData_pg_inherits>(row).inhparent;
        if (get_attnum(parent, key) != InvalidAttrNumber) return parent;
    }
    return InvalidOid;
}

// A table, and then its ancestors that have the column `key`. Of several parents, the first counts.
List* lineage_of(Oid table, const char* key) {
    List* lineage = NIL;
    for (; table != InvalidOid; table = parent_with(table, key)) {
        lineage = lappend_oid(lineage, table);
    }
    return lineage;
}

int64_t first_tick_above_old_keys(Oid table, AttrNumber column, const Layout& layout) {
    const OldKeys* old = old_keys_of(table, column);
    return old == nullptr || old->last < 0 ? 0 : (old->last >> layout.shift[kTime]) + 1;
}

}  // namespace

ImportTarget find_import_target(Oid table, const char* key, int32_t worker) {
    table = table_of_shard(table);  // a trigger names its shard
    Relation relation = open_table(table);
    const AttrNumber column = key != nullptr ? named_column(relation, key) : only_key(relation);
    const Layout* layout =
        column > 0 ? generated_layout(RelationGetRelid(relation), column) : nullptr;
    if (layout == nullptr) {
        const char* name = RelationGetRelationName(relation);
        report({ERRCODE_INVALID_PARAMETER_VALUE,
                key != nullptr ? psprintf(R"(column "%s" of table "%s" has no layout)", key, name)
                               : psprintf(R"(table "%s" has no column of snowflake IDs)", name),
                "A column's layout is that of the snowflake_nextval() in its default.",
                "Give the column that default first."});
    }
    key = get_attname(table, column, false);
    List* lineage = lineage_of(table, key);
    relation_close(relation, NoLock);
    check_rights(lineage, key);
    const Oid root = llast_oid(lineage);
    const Slots slots = slots_for(*layout, worker);
    return {root, get_attnum(root, key), slots,
            first_tick_above_old_keys(table, column, slots.layout)};
}

}  // namespace snowflake
