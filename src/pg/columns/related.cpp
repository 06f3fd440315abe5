#include <initializer_list>

#include "pg/columns/related.h"

#include "pg/base/catalog_rows.h"
#include "pg/base/relation_changes.h"
#include "pg/base/citus.h"

namespace snowflake {

const FormData_pg_attribute* id_attribute(Column column) {
    if (column.number < 1) return nullptr;
    HeapTuple row = SearchSysCacheCopyAttNum(column.table, static_cast<AttrNumber>(column.number));
    if (row == nullptr) return nullptr;
    const auto& attribute = fields<FormData_pg_attribute>(row);
    return getBaseType(attribute.atttypid) == INT8OID ? &attribute : nullptr;
}

List* parent_columns(Column column, const char* name) {
    List* parents = NIL;
    for (HeapTuple row :
         Each<HeapTupleData>{rows_about(column.table, InheritsRelationId, InheritsRelidSeqnoIndexId,
                                        Anum_pg_inherits_inhrelid)}) {
        const Oid table = fields<FormData_pg_inherits>(row).inhparent;
        const Column parent{table, get_attnum(table, name)};
        parents = lappend(parents, shallow_copy(&parent));
    }
    return parents;
}

List* referenced_columns(Column column) {
    List* referenced = NIL;
    for (HeapTuple row : Each<HeapTupleData>{rows_about(column.table, ConstraintRelationId,
                                                        ConstraintRelidTypidNameIndexId,
                                                        Anum_pg_constraint_conrelid)}) {
        const auto& constraint = fields<FormData_pg_constraint>(row);
        // The copies of a key for each partition, on either side, say nothing new.
        if (constraint.contype != CONSTRAINT_FOREIGN || OidIsValid(constraint.conparentid))
            continue;
        AttrNumber from[INDEX_MAX_KEYS];
        AttrNumber to[INDEX_MAX_KEYS];
        const int count = foreign_key_columns(row, from, to);
        for (int i = 0; i < count; ++i) {
            const Column key{constraint.confrelid, to[i]};
            if (from[i] == column.number) referenced = lappend(referenced, shallow_copy(&key));
        }
    }
    return referenced;
}

bool has_column(List* columns, Column column) {
    for (const auto* other : Each<Column>{columns}) {
        if (other->table == column.table && other->number == column.number) return true;
    }
    return false;
}

uint64 catalog_changes() {
    static uint64 changes = 0;
    if (changes == 0) {
        changes = 1;
        on_relation_changes([](Datum, Oid) { ++changes; });
        for (const SysCacheIdentifier cache : {PROCOID, TYPEOID, CONSTROID}) {
            CacheRegisterSyscacheCallback(
                cache, [](Datum, int, uint32) { ++changes; }, 0);
        }
    }
    return changes;
}

Column with_shard_as_table(Column column) {
    const Oid table = table_of_shard(column.table);
    const auto number = static_cast<AttrNumber>(column.number);
    const char* name = table != column.table ? get_attname(column.table, number, true) : nullptr;
    return name != nullptr ? Column{table, get_attnum(table, name)} : column;
}

}  // namespace snowflake
