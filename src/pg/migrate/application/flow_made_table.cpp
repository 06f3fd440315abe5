// Follows keys into a table that a routine makes for itself. The parser cannot find such a table,
// so an INSERT's query is read alone, and each column is taken for a variable.
#include "pg/migrate/application/flow_routine.h"

namespace snowflake::flow {
namespace {

// Those before any LIKE, whose positions are known.
List* declared_columns(const CreateStmt* table) {
    List* columns = NIL;
    for (Node* element : Each<Node>{table->tableElts}) {
        if (IsA(element, TableLikeClause)) break;
        if (IsA(element, ColumnDef)) columns = lappend(columns, element);
    }
    return columns;
}

// Null if the column that the insert's nth value goes to is not declared.
const ColumnDef* nth_target(const InsertStmt* insert, List* columns, int n) {
    if (insert->cols == NIL)
        return n < list_length(columns) ? list_nth_node(ColumnDef, columns, n) : nullptr;
    if (n >= list_length(insert->cols)) return nullptr;
    for (const auto* column : Each<ColumnDef>{columns})
        if (strcmp(column->colname, list_nth_node(ResTarget, insert->cols, n)->name) == 0)
            return column;
    return nullptr;
}

void follow_insert(Place& place, const Names& names, const InsertStmt* insert, List* columns) {
    int n = 0;
    for (const Term* value :
         Each<Term>{follow_query(place, analyze(place, names, insert->selectStmt))}) {
        const ColumnDef* column = nth_target(insert, columns, n++);
        if (column == nullptr || column->typeName == nullptr || !value->has_key()) continue;
        Oid type = InvalidOid;
        int32 typmod = -1;
        typenameTypeIdAndMod(nullptr, column->typeName, &type, &typmod);
        const char* label = psprintf(
            "column %s", quote_qualified_identifier(insert->relation->relname, column->colname));
        assign(place, *make_variable(*place.run, "", label, plain_term(type, typmod)), *value);
    }
}

}  // namespace

bool follow_made_table(Place& place, const Names& names, Node* statement) {
    if (IsA(statement, CreateStmt)) {
        place.made_tables = lcons(statement, place.made_tables);
        return true;
    }
    const auto* insert = NODE_AS(InsertStmt, statement);
    if (insert == nullptr || insert->selectStmt == nullptr || insert->withClause != nullptr ||
        OidIsValid(RangeVarGetRelid(insert->relation, NoLock, true)))
        return false;
    for (const auto* table : Each<CreateStmt>{place.made_tables}) {
        if (strcmp(table->relation->relname, insert->relation->relname) != 0) continue;
        follow_insert(place, names, insert, declared_columns(table));
        return true;
    }
    return false;
}

}  // namespace snowflake::flow
