// ALTER TABLE writes the rows that it sees, all under its own transaction, so an older snapshot
// finds the table empty. Here it runs on emptied tables, and its USING expressions are applied to
// every version.
#include "pg/migrate/versions/alter_type.h"

#include "pg/base/citus.h"
#include "pg/migrate/all_rows.h"
#include "pg/migrate/versions/transfer.h"

namespace snowflake {
namespace {

struct Rewrite {
    const Aside* aside;
    List* values;  // for each column, over the old row
    Bitmapset* changed;
};

const AlterTableStmt* as_change_of_type(const char* statement) {
    List* parsed = raw_parser(statement, RAW_PARSE_DEFAULT);
    if (list_length(parsed) != 1) return nullptr;
    const auto* alter = NODE_AS(AlterTableStmt, linitial_node(RawStmt, parsed)->stmt);
    for (const auto* command : Each<AlterTableCmd>{alter != nullptr ? alter->cmds : NIL})
        if (command->subtype == AT_AlterColumnType) return alter;
    return nullptr;
}

// ALTER TABLE would make a foreign key again, and check it on the emptied table.
void require_no_foreign_key(Relation table, int column) {
    ScanKeyData keys[3];
    ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
                ObjectIdGetDatum(RelationRelationId));
    ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
                ObjectIdGetDatum(RelationGetRelid(table)));
    ScanKeyInit(&keys[2], Anum_pg_depend_refobjsubid, BTEqualStrategyNumber, F_INT4EQ,
                Int32GetDatum(column));
    Relation catalog = table_open(DependRelationId, AccessShareLock);
    SysScanDesc scan = systable_beginscan(catalog, DependReferenceIndexId, true, nullptr, 3, keys);
    for (HeapTuple row = nullptr; (row = systable_getnext(scan)) != nullptr;) {
        const auto* user = reinterpret_cast<Form_pg_depend>(GETSTRUCT(row));
        if (user->classid == ConstraintRelationId && OidIsValid(referenced_table(user->objid)))
            ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
                    errmsg("foreign key \"%s\" has not been dropped for the rewrite",
                           get_constraint_name(user->objid)));
    }
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);
}

// A partition or a child can have its columns in another order, so each table parses for itself.
Rewrite* set_aside(Relation table, const AlterTableStmt* alter) {
    TupleDesc columns = RelationGetDescr(table);
    ParseState* parser = make_parsestate(nullptr);
    addNSItemToQuery(
        parser, addRangeTableEntryForRelation(parser, table, AccessShareLock, nullptr, false, true),
        false, true, true);
    Rewrite rewrite{};
    for (int i = 0; i < columns->natts; i++)
        rewrite.values = lappend(rewrite.values, column_value(columns, i));
    for (const auto* command : Each<AlterTableCmd>{alter->cmds}) {
        if (command->subtype != AT_AlterColumnType) continue;
        const int column = get_attnum(RelationGetRelid(table), command->name);
        if (column <= 0) continue;  // the statement will fail
        require_no_foreign_key(table, column);
        rewrite.changed = bms_add_member(rewrite.changed, column);
        const Node* written = castNode(ColumnDef, command->def)->raw_default;
        if (written == nullptr) continue;
        Node* value =
            transformExpr(parser, as_node(copyObjectImpl(written)), EXPR_KIND_ALTER_COL_TRANSFORM);
        assign_expr_collations(parser, value);
        lfirst(list_nth_cell(rewrite.values, column - 1)) = expand_virtual_columns(value, table);
    }
    free_parsestate(parser);
    rewrite.aside = Aside::take(table);
    return shallow_copy(&rewrite);
}

void put_back(const Rewrite& rewrite) {
    const Aside& aside = *rewrite.aside;
    Destination* to = Destination::open(aside.table, aside.table, aside.columns);
    to->conversion->use_values(cast_to_columns(rewrite.values, to->table, COERCION_ASSIGNMENT));
    to->conversion->add_checks(rewrite.changed);
    transfer(aside.holder, list_make1(to));
    to->close(true);
    aside.drop();
}

}  // namespace

// No other session reads a temporary table.
void keep_versions(const char* statement, Action action) {
    const AlterTableStmt* alter = as_change_of_type(statement);
    if (alter == nullptr) return action.run(action.state);
    const Oid root = RangeVarGetRelidExtended(alter->relation, AccessExclusiveLock, 0,
                                              RangeVarCallbackOwnsRelation, nullptr);
    if (is_citus_table(root)) return action.run(action.state);  // any rows here are left over
    const List* tables = find_all_inheritors(root, AccessExclusiveLock, nullptr);
    List* rewrites = NIL;
    for (int i = 0; i < list_length(tables); i++) {
        require_owner(list_nth_oid(tables, i));
        Relation table = table_open(list_nth_oid(tables, i), NoLock);
        if (table->rd_rel->relkind == RELKIND_RELATION && is_heap(table) &&
            !IsSystemRelation(table) && table->rd_rel->relpersistence != RELPERSISTENCE_TEMP &&
            RelationGetNumberOfBlocks(table) > 0)
            rewrites = lappend(rewrites, set_aside(table, alter));
        table_close(table, NoLock);
    }
    action.run(action.state);
    for (const auto* rewrite : Each<Rewrite>{rewrites}) put_back(*rewrite);
}

}  // namespace snowflake
