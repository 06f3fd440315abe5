// What Citus's catalogs say. Each answer is the plain one in a database that has no Citus.
#pragma once

#include <optional>

#include "pg/base/compat.h"

namespace snowflake {

bool has_citus();

struct CitusNode {
    int32_t group;     // 0 on the coordinator, and on a server that has not joined
    bool knows_nodes;  // it has joined, and has been sent the cluster's metadata
};

std::optional<CitusNode> citus_node();

// Whether this connection is another node's, for work on shards.
bool serves_other_node();

// Whether the table's rows are in shards.
bool is_citus_table(Oid table);

// Whether any level of a query reads or writes such a table.
bool uses_citus_table(Query* query);

// The table of which this is a shard; any other table is itself.
Oid table_of_shard(Oid table);

// Whether the query is a part of a larger one, and reads what Citus has worked out for it.
bool reads_citus_results(Query* query);

}  // namespace snowflake
