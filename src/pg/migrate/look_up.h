#pragma once

#include "pg/base/server.h"

namespace snowflake {

// Frees the disk that a map's cache takes, if snowflake_keep_map() has made one.
void empty_kept_cache(Oid map);

}  // namespace snowflake
