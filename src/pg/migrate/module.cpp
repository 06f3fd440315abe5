// This folder is a library of its own, snowflake_migrate. The loader looks up every server function
// that a library names, so a connection that only makes IDs would pay for these on its first.
#include "pg/base/extension.h"

extern "C" {
PG_MODULE_MAGIC;
}

// Release 0.2.0 called these.
RETIRED_FUNCTION(snowflake_aliases_columns)
RETIRED_FUNCTION(snowflake_builds_rows)
RETIRED_FUNCTION(snowflake_canonical_expression)
RETIRED_FUNCTION(snowflake_definition_over)
RETIRED_FUNCTION(snowflake_fill_view)
RETIRED_FUNCTION(snowflake_hold_lock)
RETIRED_FUNCTION(snowflake_is_constant)
RETIRED_FUNCTION(snowflake_orders_columns)
