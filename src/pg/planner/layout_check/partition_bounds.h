#pragma once

#include "pg/base/compat.h"

namespace snowflake {

// Fails if a statement gives a partition a bound that is a bare call, on a key that reads
// differently. A dump holds bounds as numbers, so this can be an error.
void check_partition_bounds(Node* statement);

// The same for the client's current statement, whose bound may be what has loaded the library.
void check_running_statement();

// The same for the partitions of a transaction that has loaded the library, by their bounds'
// values. This finds a statement that a function has run.
void check_new_partitions();

}  // namespace snowflake
