// The columns that a column takes its values from. These read only the catalogs, so they lock no
// table and wait for none.
#pragma once

#include "pg/base/compat.h"

namespace snowflake {

struct Column {
    Oid table;
    int number;  // an int, so that this hash key has no padding
};

// The column as the catalog has it, if it can hold IDs.
const FormData_pg_attribute* id_attribute(Column column);

// These return, and take, lists of Column.
List* parent_columns(Column column, const char* name);
List* referenced_columns(Column column);
bool has_column(List* columns, Column column);

// Grows with any change to a table, key, function or domain; never 0. What was read from the
// catalogs may be kept for as long as this stays the same.
uint64 catalog_changes();

// A Citus shard's column stands for its table's; any other for itself.
Column with_shard_as_table(Column column);

}  // namespace snowflake
